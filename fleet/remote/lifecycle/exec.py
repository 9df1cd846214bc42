"""Run a user's command in the environment of a launched process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleet.remote import shell
from fleet.remote.lifecycle import procs, runtime
from fleet.remote.lifecycle.attempt import latest
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.channel.types import Output


@work("entering the environment of", hung="disk or docker", shows="process")
def command(name: str, process: str, env: dict[str, str]) -> list[str]:
    """The command to which the controller joins the user's terminal."""
    return runtime.enter(latest(name, process), env, terminal=True)[0]


@work("reading the record of", shows="process")
def files_of(name: str, process: str) -> str:
    return runtime.files_as_seen(latest(name, process))


@work("running the command beside", limit=None, shows="process", expects_output=True)
def run(
    name: str, process: str, env: dict[str, str], stdin: bytes, timeout: float | None = None
) -> Iterator[Output | None]:
    token = os.urandom(16).hex()
    attempt = latest(name, process)
    argv, script = runtime.enter(attempt, {**env, procs.TOKEN: token}, terminal=False)
    finished = False
    try:
        yield from shell.lines(argv, stdin=script + stdin, timeout=timeout)
        finished = True
    finally:
        if not finished and runtime.container_of(attempt):  # ending `docker exec` does not end what it started
            runtime.stop_token_inside(attempt, token, grace=2)
