"""Run a user's command in the environment of a launched process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from . import places, procs, shell
from .attempt import latest


def command(name: str, process: str, env: dict[str, str], terminal: bool = False) -> list[str]:
    attempt = latest(name, process)
    with open(attempt.path("enter.sh"), encoding="utf-8") as file:
        return places.enter(attempt, file.read(), env, terminal)


def run(name: str, process: str, env: dict[str, str], stdin: bytes) -> Iterator[Any]:
    token = os.urandom(16).hex()
    finished = False
    try:
        yield from shell.lines(command(name, process, {**env, procs.TOKEN: token}), stdin=stdin)
        finished = True
    finally:
        attempt = latest(name, process)
        if not finished and places.container_of(attempt):  # ending `docker exec` does not end what it started
            places.inside(attempt, "stop", token, 2)
