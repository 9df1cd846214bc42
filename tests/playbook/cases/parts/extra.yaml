from_extra_file: 3
