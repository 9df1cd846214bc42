{base_default: base, in_play: default, level: default}
