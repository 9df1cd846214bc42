"""Flags as data, and as the words of a command line."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fleet.inventory.values import as_text, merged, without_nulls
from fleet.plan.model import Expanding

# vLLM's switches that have no --no- form.
_NO_NEGATIVE = ("headless", "disable-log-stats", "aggregate-engine-logging", "grpc")


def opposite(flag: str) -> str:
    return flag.removeprefix("no-") if flag.startswith("no-") else f"no-{flag}"


def fold(args: Mapping[str, Any], flag: str) -> dict[str, Any]:
    """`flag.a.b: 1` as `flag: {a: {b: 1}}`. In vLLM, dotted keys would replace the JSON that we derive."""
    folded = {name: value for name, value in args.items() if not name.startswith(f"{flag}.")}
    for name, value in args.items():
        if name not in folded:
            for key in reversed(name.split(".")):
                value = {key: value}
            folded = merged(folded, value)
    return folded


def combine(derived: Mapping[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    """The user's flags over the derived ones, less those that null removes."""
    kept = {flag: value for flag, value in derived.items() if opposite(flag) not in written}
    return dict(without_nulls(merged(kept, written)))


def words(args: Mapping[str, Any], negates: bool) -> list[str]:
    """`negates` says that false is spelt --no-FLAG, as in vLLM, and not by leaving the flag out."""
    argv: list[str] = []
    for flag, value in args.items():
        name = flag if flag.startswith("-") else f"--{flag}"
        if isinstance(value, bool) and "." not in flag:
            if value:
                argv.append(name)
            elif negates and flag not in _NO_NEGATIVE and not flag.startswith("-"):
                argv.append(f"--{opposite(flag)}")
        elif isinstance(value, list) and "." not in flag:
            repeated = all(isinstance(item, list) for item in value)
            for items in value if repeated else [value]:
                argv += [name, *map(word, items)]
        elif isinstance(value, str) and value.startswith("-") and name.startswith("--") and " " not in value:
            argv.append(
                (Expanding if isinstance(value, Expanding) else str)(f"{name}={value}")
            )  # or it reads as a flag
        else:
            argv += [name, word(value)]
    return argv


def word(value: Any) -> str:
    """One value as one word, which expands on the host only if some part of it does."""
    return Expanding(as_text(_escaped(value))) if _expands(value) else as_text(value)


def _expands(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Expanding) or any(map(_expands, items))


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) and not isinstance(value, Expanding) else value
