"""The options of `docker run` and `docker exec`, as the inventory's `container` keys."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

from fleet.importers.model import Docker, Place, as_argument

_SWITCHES = re.compile(r"-[itdP]+|--(rm|init|privileged|detach|tty|interactive|read-only|oom-kill-disable)")
_LISTS: dict[str, Literal["mounts", "devices", "ports"]] = {
    "-v": "mounts",
    "--volume": "mounts",
    "--device": "devices",
    "-p": "ports",
    "--publish": "ports",
}
_OURS = re.compile(r"-[itd]+|--(rm|init|detach|tty|interactive)")
_REPLACED = ("--name", "--restart", "--pull", "--env-file", "--label", "-l")


@dataclass
class Call:
    container: Docker
    argv: list[str] = field(default_factory=list)
    env: dict[str, str | None] = field(default_factory=dict)  # None: the caller's own value
    workdir: str | None = None
    dropped: list[str] = field(default_factory=list)


def read(words: list[str], place: Place) -> Call | None:
    call, rest = Call(Docker("", place)), list(words)
    while rest and rest[0].startswith("-"):
        option, equals, value = rest.pop(0).partition("=")
        if not equals and not _SWITCHES.fullmatch(option) and rest:
            value = rest.pop(0)
        _take(call, option, value)
    if not rest:
        return None
    call.container.image = as_argument(rest[0])
    call.argv += rest[1:]
    return call


def _take(call: Call, option: str, value: str) -> None:
    keys = call.container.keys
    if option in ("-e", "--env"):
        name, equals, given = value.partition("=")
        call.env[name] = given if equals else None
    elif option in ("-w", "--workdir"):
        call.workdir = as_argument(value)
    elif option == "--entrypoint":
        call.argv = [value] if value else []
    elif option == "--device" and (chip := re.match(r"/dev/(?:davinci|vacc)(\d{1,3})(:|$)", value)):
        call.container.chips += (int(chip[1]),)
    elif option in _LISTS:
        keys.setdefault(_LISTS[option], []).append(as_argument(value))
    elif option == "--shm-size":
        keys["shm_size"] = as_argument(value)
    elif option == "--privileged":
        keys["privileged"] = value != "false"
    elif option in _REPLACED:
        call.dropped.append(f"{option} {as_argument(value)}")
    elif not _OURS.fullmatch(option) and (option, value) not in (("--net", "host"), ("--network", "host")):
        keys.setdefault("args", []).append(as_argument(f"{option}={value}" if value else option))
