"""Calls in an engine's own interpreter: on the host, in an image, or in the user's container.

The host's helper starts an inner helper there and relays its frames. See fleet/remote/channel/inner.py.
"""

from __future__ import annotations

import contextlib
import itertools
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from fleet.errors import FleetError, Unreachable
from fleet.remote import containers
from fleet.remote.channel import frames, inner, relay
from fleet.ssh.bootstrap import LISTEN, STARTED_LINE, modules_of_program, program, sized
from fleet.ssh.calls import Call, error_from
from fleet.ssh.errors import InterpreterEnded
from fleet.ssh.work import command, work_of

if TYPE_CHECKING:
    from fleet.ssh.caller import Controller
    from fleet.ssh.link import Link

P = ParamSpec("P")
R = TypeVar("R")

# The script's output goes to standard error, and the channel waits on this descriptor until Python starts. So nothing
# that a sourced script prints, or leaves running, can write to the channel.
_CHANNEL = 57
_TAKE_CHANNEL = f"import os,sys;os.dup2({_CHANNEL},1);os.close({_CHANNEL});"
_LEAVE_WORKDIR = 'os.chdir("/");sys.path[:]=filter(None,sys.path);'
_ALARM_MARGIN_SECONDS = 5  # the host's helper times out first, and says so
_OUTPUT_BYTES = 256 * 1024


def python_arguments(keep_workdir: bool = False) -> list[str]:
    """What follows `python` in an Interpreter's script. It has no -I or -S, so that site-packages can be imported.

    With `keep_workdir`, a folder there hides the package of the same name, as it would from the engine.
    """
    return ["-c", _TAKE_CHANNEL + ("" if keep_workdir else _LEAVE_WORKDIR) + LISTEN]


@dataclass(frozen=True)
class Interpreter:
    location: containers.Location
    script: str  # bash, which ends by starting Python with `python_arguments`
    is_private: bool = True  # or else it may go on the command line, which the old bash of macOS needs

    def command(self) -> tuple[list[str], bytes]:
        """What runs the script, and what it has to be fed first."""
        if self.is_private:
            return containers.command(self.location), containers.script_input(self.script)
        return containers.command(self.location, ["bash", "-c", self.script]), b""


class InnerLink:
    """One call at a time. Everything happens in the caller's thread, so a listener's exception ends the call."""

    def __init__(
        self,
        link: Link | Controller,
        interpreter: Interpreter,
        env: Mapping[str, str],
        timeout: float | None,
        on_line: Callable[[str], object],
        on_note: Callable[[Any], object],
    ) -> None:
        self.host = link.host
        self._link = link
        self._on_line = on_line
        self._on_note = on_note
        self._key = secrets.token_hex(8)
        self._requests = itertools.count(1)
        self._modules = modules_of_program(inner.serve)
        self._printed = b""
        self._open_line = b""
        self._rc = 0
        self._frames: Iterator[tuple[int, int, Any, int]] | None = None
        alarm = int(timeout) + _ALARM_MARGIN_SECONDS if timeout else 0
        # The line numbers of the script stay as they are.
        argv, start = replace(interpreter, script=f"exec {_CHANNEL}>&1 >&2; {interpreter.script}").command()
        stdin = start + sized(program(inner.serve, env=dict(env), seconds=alarm))
        self._output = link.stream(relay.run, key=self._key, argv=argv, stdin=stdin, timeout=timeout)
        self._work = command(interpreter.location.program, timeout)
        self._output.wait_for(self._work)

    def call(self, function: Callable[P, R], /, *positional: P.args, **named: P.kwargs) -> R:
        """Run a function of fleet/remote in the interpreter."""
        call = Call.of(function, *positional, **named)
        self._frames = self._frames or self._wait_until_started()
        # The limit stays that of the whole interpreter. The function only says what it is doing.
        self._output.wait_for(replace(self._work, doing=work_of(function, call.arguments).doing))
        self._send(call.sources(self._modules) + call.encode(frames.CALL, next(self._requests)))
        for kind, _, value, _ in self._frames:
            if kind == frames.RESULT:
                result: R = value
                return result
            if kind == frames.ERROR:
                raise error_from(self.host, value)
            answer = self._on_note(value)
            if kind == frames.QUESTION:
                self._send(frames.encode(frames.ANSWER, 0, answer))
        raise self._ended()

    def __enter__(self) -> InnerLink:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with contextlib.closing(self._output):  # closing it stops whatever still runs
            if error is None:
                self._finish()
            elif isinstance(error, FleetError) and not isinstance(error, Unreachable):
                with contextlib.suppress(Unreachable):  # the first error says more
                    self._finish()

    def _finish(self) -> None:
        """Wait until the interpreter has printed its last words, and its container has been removed."""
        self._send(b"")
        while self._receive():
            pass

    def _wait_until_started(self) -> Iterator[tuple[int, int, Any, int]]:
        unread = b""
        while not (started := STARTED_LINE.search(unread)):
            data = self._receive()
            if not data:
                raise self._ended()
            unread += data
        return frames.decode(self._receive, unread[started.end() :])

    def _send(self, data: bytes) -> None:
        self._link.call(relay.send, key=self._key, data=data)

    def _receive(self) -> bytes:
        """The next bytes of the channel, or none at its end. Meanwhile, what is printed goes to the listener."""
        for item in self._output:
            if "out" in item:
                return item["out"]
            if "err" in item:
                self._printed = (self._printed + item["err"])[-_OUTPUT_BYTES:]
                *lines, rest = (self._open_line + item["err"]).split(b"\n")
                self._open_line = rest[-_OUTPUT_BYTES:]
            else:
                self._rc = item["rc"]
                lines = [self._open_line]
            for line in filter(None, lines):
                self._on_line(line.decode(errors="replace"))
        return b""

    def _ended(self) -> InterpreterEnded:
        return InterpreterEnded(self.host, self._rc, self._printed.decode(errors="replace"))
