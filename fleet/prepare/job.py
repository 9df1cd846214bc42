"""Long work in an engine's own interpreter: show its progress, and explain its failure."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from fleet.errors import Failed, FleetError, Refused
from fleet.prepare.progress import Progress
from fleet.ssh import Controller, Link, RemoteError
from fleet.ssh.errors import InterpreterEnded, RemoteProblem
from fleet.ssh.inner import InnerLink, Interpreter
from fleet.text import size

if TYPE_CHECKING:
    from fleet.remote.prepare.types import Note

P = ParamSpec("P")
R = TypeVar("R")

_CAUSE = re.compile(r"\berror\b[: ]|Error: |No space left", re.I)
_PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")


def without_passwords(text: str) -> str:
    return _PASSWORD.sub("", text)


def _no_advice(log: str) -> str:
    return ""


@dataclass
class Job:
    link: Link | Controller
    interpreter: Interpreter
    progress: Progress
    env: Mapping[str, str] = field(default_factory=dict)  # travels on standard input, so it may hold secrets
    advice_for: Callable[[str], str] = _no_advice  # from the log of a failure that brings none of its own

    def call(self, function: Callable[P, R], /, *positional: P.args, **named: P.kwargs) -> R:
        """Start the interpreter, run one function of fleet/remote in it, and end it."""
        with self.started() as inner:
            return inner.call(function, *positional, **named)

    @contextlib.contextmanager
    def started(self) -> Iterator[InnerLink]:
        """The interpreter, and so its container, lives until the block ends."""
        try:
            with InnerLink(self.link, self.interpreter, self.env, None, self._log, self._hear) as inner:
                yield inner
        except RemoteProblem as problem:
            raise self._error(problem.reason, problem.fix, problem.refused) from None
        except RemoteError as error:
            raise self._crash(f"{error.type}: {error.reason}") from None
        except InterpreterEnded as ended:
            raise self._crash(f"it ended with status {ended.rc}") from None

    def _crash(self, cause: str) -> FleetError:
        return self._error(f"{self.progress.stage or self.progress.subject} failed: {cause}")

    def _error(self, reason: str, fix: str = "", refused: bool = False) -> FleetError:
        message, evidence = without_passwords(f"{self.link.host}: {reason}"), _excerpt(self.progress.lines)
        if "No space left" in message + evidence:
            fix = "Free some disk space, then run it again."
        if refused:
            return Refused(message, evidence=evidence, fix=fix)
        return Failed(message, evidence=evidence, fix=fix or self.advice_for("\n".join(self.progress.lines)))

    def _log(self, line: str) -> None:
        self.progress.log(without_passwords(line))

    def _hear(self, note: Note) -> None:
        if "stage" in note:
            self.progress.begin(without_passwords(note["stage"]))
        elif "downloaded" in note:
            self.progress.say(f"{self.progress.stage}: {size(note['downloaded'])}")
        else:
            for line in note["log"].splitlines():
                self._log(line.decode(errors="replace"))


def _excerpt(lines: list[str]) -> str:
    """pip ends with advice about itself, so start just before the first line that names an error."""
    first = next((n for n, line in enumerate(lines) if _CAUSE.search(line)), len(lines))
    start = max(0, min(first - 4, len(lines) - 16))
    if len(lines) - start <= 20:
        return "\n".join(lines[start:])
    return "\n".join([*lines[start : start + 12], "...", *lines[-6:]])
