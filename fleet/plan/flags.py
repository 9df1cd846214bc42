"""Flags as data, and as the words of a command line."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet.inventory.values import as_text, merged, without_nulls
from fleet.plan.command_line import nested
from fleet.plan.model import Expanding

# vLLM's switches that have no --no- form.
_NO_NEGATIVE = ("headless", "disable-log-stats", "aggregate-engine-logging", "grpc")


@dataclass(frozen=True)
class FlagNames:
    """What an engine calls the flags that the plan and the checks read. An empty name means that it has none."""

    aliases: Mapping[str, str] = field(default_factory=dict)  # the long name for each short or other name
    sizes: Mapping[str, str] = field(default_factory=dict)  # for tp, dp and pp
    model: tuple[str, ...] = ()  # each of these takes the model's path
    nodes: str = ""  # how many hosts one instance spans
    local_copies: str = ""  # how many copies of the model are on this host
    follower: str = ""  # this process takes no requests
    ranks: tuple[str, ...] = ()  # each process of an instance needs its own value of these
    head_addresses: tuple[str, ...] = ()  # take the address of an instance's first process
    head_endpoints: tuple[str, ...] = ()  # take the same as ADDRESS:PORT
    first_chip: str = ""  # the first of the visible chips that it uses
    ports: Mapping[str, str] = field(default_factory=dict)  # by PortRequest.use, the flag that moves that port
    context_length: str = ""
    memory_share: str = ""  # the part of each chip's memory that it takes
    expert_parallel: str = ""  # a switch that fails on a model without experts
    batch_tokens: str = ""  # must be at least `batch_sequences`
    batch_sequences: str = ""


def opposite(flag: str) -> str:
    return flag.removeprefix("no-") if flag.startswith("no-") else f"no-{flag}"


def fold(args: Mapping[str, object], flag: str) -> dict[str, object]:
    """`flag.a.b: 1` as `flag: {a: {b: 1}}`. In vLLM, dotted keys would replace the JSON that we derive."""
    folded = {name: value for name, value in args.items() if not name.startswith(f"{flag}.")}
    for name, value in args.items():
        if name not in folded:
            folded = merged(folded, nested(name.split("."), value))
    return folded


def combine(derived: Mapping[str, object], written: Mapping[str, object]) -> dict[str, object]:
    """The user's flags laid over the derived ones, without those that null removes."""
    kept = {flag: value for flag, value in derived.items() if opposite(flag) not in written}
    return dict(without_nulls(merged(kept, written)))


def words(args: Mapping[str, object], negates: bool, spellings: Mapping[str, str]) -> list[str]:
    """`negates` says that false is spelt --no-FLAG, as in vLLM, and not by leaving the flag out."""
    argv: list[str] = []
    for long_name, value in args.items():
        flag = spellings.get(long_name, long_name)
        name = flag if flag.startswith("-") else f"--{flag}"
        if isinstance(value, bool) and "." not in flag:
            if value:
                argv.append(name)
            elif negates and flag not in _NO_NEGATIVE and not flag.startswith("-"):
                argv.append(f"--{opposite(flag)}")
        elif isinstance(value, list) and "." not in flag:
            # A list of lists repeats the flag.
            uses = value if all(isinstance(item, list) for item in value) else [value]
            for items in uses:
                argv += [name, *map(word, items)]
        elif isinstance(value, str) and value.startswith("-") and name.startswith("--") and " " not in value:
            # As a word of its own, this value would be read as a flag.
            joined = f"{name}={value}"
            argv.append(Expanding(joined) if isinstance(value, Expanding) else joined)
        else:
            argv += [name, word(value)]
    return argv


def word(value: object) -> str:
    """One value as one word. The word expands on the host only if some part of the value does."""
    return Expanding(as_text(_escaped(value))) if _expands(value) else as_text(value)


def _expands(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_expands, value.values()))
    if isinstance(value, list):
        return any(map(_expands, value))
    return isinstance(value, Expanding)


def _escaped(value: object) -> object:
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) and not isinstance(value, Expanding) else value
