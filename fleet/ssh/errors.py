"""The errors that callers of fleet.ssh may want to tell apart."""

from __future__ import annotations

from fleet.errors import Failed, Refused, Unreachable
from fleet.ssh.work import command


class LoginFailed(Unreachable):
    """The host answered but let nobody in. Trying again could lock the account."""


class HostKeyRefused(Refused):
    """The host is not the one that it was, or cannot prove it."""


class SudoPasswordRejected(Failed):
    """The account may well have sudo, so the same command can work with the right password."""


class RemoteError(Failed):
    """A function raised an exception on the host."""

    def __init__(self, host: str, type: str, reason: str, errno: int | None = None) -> None:
        super().__init__(f"{host}: {reason}" if errno else f"{host}: {type}: {reason}")
        self.type = type
        self.reason = reason
        self.errno = errno


class ToolTimedOut(RemoteError):
    """A function on the host gave up a program that it ran."""

    def __init__(self, host: str, argv: list[str], seconds: float) -> None:
        work = command(argv)
        super().__init__(host, "TimeoutExpired", work.given_up(seconds))
        self.message, self.fix = f"{host}: {self.reason}", work.advice


class RemoteProblem(Failed):
    """A function on the host raised a `Problem`, whose words are meant for the user."""

    def __init__(self, host: str, reason: str, fix: str, refused: bool) -> None:
        super().__init__(f"{host}: {reason}", fix=fix)
        self.reason = reason
        self.refused = refused


class InterpreterEnded(Failed):
    """An inner helper's interpreter crashed, timed out or never started. The link to the host is still good."""

    def __init__(self, host: str, rc: int, output: str) -> None:
        super().__init__(f"{host}: the interpreter ended with status {rc}")
        self.rc = rc
        self.output = output  # the end of all that it printed


def lost(host: str, reason: str) -> Unreachable:
    return Unreachable(
        f"{host}: {reason}, so its state is unknown",
        fix="Check the host and the network, then run the command again.",
    )
