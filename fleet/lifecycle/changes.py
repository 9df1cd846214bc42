"""What differs between what runs and what is wanted, down to the flag. Pure."""

from __future__ import annotations

import json
import signal
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fleet.credentials import masked_value
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import ObservedProcess
from fleet.records import ProcessSpec, instance_of, role_of
from fleet.text import duration


@dataclass(frozen=True)
class Change:
    """One thing that `up` would do. `subject` is an instance (ROLE.N), or the step for `prepare`."""

    subject: str
    action: Literal["start", "restart", "remove", "prepare"]
    reasons: tuple[str, ...] = ()


def compare(
    units: Sequence[InstanceSpec],
    seen: Sequence[ObservedProcess],
    only: Collection[str] = (),
    ignore: Collection[str] = (),
) -> list[Change]:
    changes = []
    for unit in units:
        found = [sighting for sighting in seen if instance_of(sighting.id) == unit.id]
        reasons = tuple(dict.fromkeys(_reasons(unit, found, ignore)))
        if unit.awaits_install and not reasons:
            reasons = ("what it runs from has to be installed again",)
        if reasons and (not only or unit.role in only):
            changes.append(Change(unit.id, "restart" if any(s.alive for s in found) else "start", reasons))
    left = [s for s in seen if s.alive and (not only or role_of(s.id) in only)]
    wanted = {unit.id for unit in units}
    gone = dict.fromkeys(instance_of(s.id) for s in left if instance_of(s.id) not in wanted)
    return changes + [Change(instance, "remove", ("no longer in the inventory",)) for instance in gone]


def _reasons(unit: InstanceSpec, found: list[ObservedProcess], ignore: Collection[str]) -> Iterator[str]:
    at = {(sighting.id, sighting.via): sighting for sighting in found}
    for spec in unit.specs:
        sighting = at.pop((spec["id"], spec["host"]), None)
        if sighting is None:
            yield f"not running on {spec['host']}"
        elif sighting.state in ("starting", "ready"):
            yield from differences(sighting.spec, spec, ignore)
        else:
            yield f"{spec['label']} on {spec['host']}: {sighting.why or ended(sighting.ending)}"
    yield from (f"{process} no longer belongs on {host}" for (process, host), s in at.items() if s.alive)


def can_wait(unit: InstanceSpec, units: Sequence[InstanceSpec], seen: Sequence[ObservedProcess]) -> bool:
    """Whether an outdated process can go on serving until what it waits for is ready: a proxy, while weights load."""
    old = [sighting for sighting in seen if instance_of(sighting.id) == unit.id and sighting.alive]
    places = [(spec["id"], spec["host"]) for spec in unit.specs]
    if not unit.after or unit.awaits_install or len(old) != 1 or places != [(old[0].id, old[0].via)]:
        return False
    others = [spec for other in units if other is not unit for spec in other.specs if spec["host"] == old[0].via]
    in_the_way = old[0].devices or any(set(spec["ports"]) & set(old[0].ports) for spec in others)
    return old[0].state == "ready" and not in_the_way


def differences(old: ProcessSpec, new: ProcessSpec, ignore: Collection[str] = ()) -> Iterator[str]:
    before, after = old["settings"], json.loads(json.dumps(new["settings"]))
    # A setting that the stored attempt does not know came with an upgrade of fleet, which restarts nothing.
    for key in [key for key in after if key in before and key not in ignore and before[key] != after[key]]:
        if key == "argv":
            yield from list(_changed(flags_of(before[key]), flags_of(after[key])))
        elif key in ("template", "api key"):
            yield f"the {key} changed"
        elif key == "files":
            yield from (f"file {name} changed" for name in _differing(before[key], after[key]))
        elif isinstance(after[key], dict):
            yield from _changed(before[key], after[key], "" if key in ("env", "identity") else f"{key} ")
        else:
            yield from _changed({key: before[key]}, {key: after[key]})


def flags_of(argv: list[str]) -> dict[str, str]:
    """Each flag with its words. Moving a flag is no change."""
    flags: dict[str, list[str]] = {"command": []}
    current = "command"
    for word in argv:
        if word.startswith("--"):
            current = word
            while current in flags:
                current += " again"
            flags[current] = []
        else:
            flags[current].append(_canonical(word))
    return {flag: " ".join(words) or "on" for flag, words in flags.items()}


def _canonical(word: str) -> str:
    try:
        return (
            json.dumps(json.loads(word), sort_keys=True, ensure_ascii=False) if word.startswith("{") else _quoted(word)
        )
    except ValueError:
        return _quoted(word)


def _quoted(word: str) -> str:
    return word if word and " " not in word else repr(word)


def _differing(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **after} if key not in before or key not in after or before[key] != after[key]]


def _changed(before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in _differing(before, after):
        old, new = _structure(before.get(key)), _structure(after.get(key))
        if isinstance(old, dict) and isinstance(new, dict) and old != new:
            yield from _changed(old, new, f"{prefix}{key}{' ' if key.startswith('-') else '.'}")
        else:
            name = masked_value("", key)  # a flag written as --name=value
            yield f"{prefix}{name}: {_shown(key, before.get(key))} → {_shown(key, after.get(key))}"


def _structure(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value
    except ValueError:
        return value


def _shown(name: str, value: Any) -> str:
    if value is None:
        return "(none)"
    return masked_value(name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def ended(ending: Mapping[str, Any] | None) -> str:
    """How and when a process ended, in words."""
    if not ending:
        return ""
    ago = f" {duration(ending['ago'])} ago" if ending["ago"] is not None else ""
    return how_it_ended(ending) + ago


def how_it_ended(ending: Mapping[str, Any]) -> str:
    status = ending["status"]
    if ending["how"] != "exited":
        return {"stopped": "stopped", "rebooted": "its host rebooted", "lost": "its supervisor died"}[ending["how"]]
    names = {number.value: number.name for number in signal.Signals}
    if status < 0:
        return f"was killed by {names.get(-status, -status)}"
    return f"exited with status {status}" + (f" ({names[status - 128]})" if status - 128 in names else "")
