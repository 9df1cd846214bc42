"""Run a user's command in the environment of a launched process."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleet.remote import shell
from fleet.remote.channel.calls import Problem
from fleet.remote.lifecycle import procs, runtime
from fleet.remote.lifecycle.attempt import latest
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.channel.types import Output


@work("entering the environment of", hung="disk or docker", shows="process")
def command(name: str, process: str, env: dict[str, str]) -> list[str]:
    """The command to which the controller joins the user's terminal."""
    return runtime.enter(latest(name, process), env, terminal=True)[0]


@work("entering the environment of", hung="disk or docker", shows="process")
def python_beside(name: str, process: str, arguments: list[str], to_write: bool) -> tuple[list[str], bytes]:
    """The command that runs Python with these arguments in the process's environment, and what to feed it first."""
    attempt = latest(name, process)
    if to_write and not runtime.outlasts_a_command(attempt):
        raise Problem(f"{process} is not running, so it has no container", "Run `fleet up` first, or copy to its host.")
    python = runtime.place_of(attempt)["python"] if runtime.container_of(attempt) else sys.executable
    home, rest = ("~/", python[2:]) if python.startswith("~/") else ("", python)
    line = " ".join([f"exec {home}{shlex.quote(rest)}", *map(shlex.quote, arguments)])
    return runtime.enter(attempt, {"FLEET_COMMAND": line}, terminal=False)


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
