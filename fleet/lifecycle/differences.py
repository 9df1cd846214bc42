"""How the settings of a running process differ from the wanted ones, down to the flag. Pure."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping

from fleet.credentials import masked_value
from fleet.plan.command_line import CommandLine, as_map, json_object
from fleet.plan.engines import ENGINES
from fleet.records import WEIGHTS
from fleet.remote.types import ProcessSpec

_SWITCH = "on"  # how a flag without a value is shown


def differences(old: ProcessSpec, new: ProcessSpec, ignore: Collection[str] = ()) -> Iterator[str]:
    before: Mapping[str, object] = old["settings"]
    after: Mapping[str, object] = json.loads(json.dumps(new["settings"]))  # as it would be stored
    for key in after:
        # A setting that the stored attempt does not know came with an upgrade of fleet, which restarts nothing.
        if key not in before or key in ignore or before[key] == after[key]:
            continue
        if key == "argv":
            yield from _command_line_changes(old, new)
        elif key in ("template", "api key"):
            yield f"the {key} changed"
        elif key == "files":
            yield from (f"file {name} changed" for name in _differing(as_map(before[key]), as_map(after[key])))
        elif key == "identity":  # to drop `model.source` changes no weights
            now = as_map(after[key])
            yield from _changed({k: v for k, v in as_map(before[key]).items() if k != WEIGHTS or k in now}, now)
        elif isinstance(after[key], dict):
            yield from _changed(as_map(before[key]), as_map(after[key]), "" if key == "env" else f"{key} ")
        else:
            yield from _changed({key: before[key]}, {key: after[key]})


def _command_line_changes(old: ProcessSpec, new: ProcessSpec) -> list[str]:
    """The order and spelling of flags mean nothing to an engine. To the user's own command they may."""
    changes = list(_changed(flags_of({**old, "engine": new.get("engine", "")}), flags_of(new)))
    if not changes and new.get("engine") == "command":
        return ["command: the same flags, in another order or form"]
    return changes


def flags_of(spec: ProcessSpec) -> dict[str, str]:
    """Its command line, with one text for each flag however it was spelt."""
    engine = ENGINES.get(spec.get("engine", ""))
    aliases = engine.flags.aliases if engine else {}
    line = CommandLine.parse(spec["settings"]["argv"], aliases)
    flags = {"command": " ".join(map(_canonical, line.positional))}
    for flag in line.given:
        has_aliases = flag.name in aliases.values()
        name = f"--{flag.name}" if has_aliases else flag.written
        # A repeat may add to a list. A flag with aliases takes one value, so its last use is the one that counts.
        while name in flags and not has_aliases:
            name += " again"
        flags[name] = " ".join(map(_canonical, flag.words)) or _SWITCH
    return flags


def _canonical(word: str) -> str:
    """The same text for the same JSON, and quotes where a word could be misread."""
    if value := json_object(word):
        return json.dumps(value, sort_keys=True, ensure_ascii=False)
    return repr(word) if word in ("", _SWITCH) or " " in word else word


def _differing(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [key for key in {**before, **after} if key not in before or key not in after or before[key] != after[key]]


def _changed(before: Mapping[str, object], after: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for key in _differing(before, after):
        old, new = _parsed(before.get(key)), _parsed(after.get(key))
        if isinstance(old, dict) and isinstance(new, dict) and old != new:
            yield from _changed(old, new, f"{prefix}{key}{' ' if key.startswith('-') else '.'}")
        else:
            yield f"{prefix}{key}: {_shown(key, before.get(key))} → {_shown(key, after.get(key))}"


def _parsed(value: object) -> object:
    """The object that a text holds as JSON, or else the value itself."""
    if isinstance(value, str):
        return json_object(value) or value
    return value


def _shown(name: str, value: object) -> str:
    if value is None:
        return "(none)"
    return masked_value(name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
