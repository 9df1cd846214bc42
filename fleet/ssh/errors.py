"""The errors that callers of fleet.ssh may want to tell apart."""

from __future__ import annotations

from fleet.errors import Failed, Refused, Unreachable


class LoginFailed(Unreachable):
    """The host answered but let nobody in. Trying again could lock the account."""


class HostKeyRefused(Refused):
    """The host is not the one that it was, or cannot prove it."""


class RemoteError(Failed):
    """A function raised an exception on the host."""

    def __init__(self, host: str, type: str, reason: str, errno: int | None = None) -> None:
        super().__init__(f"{host}: {reason}" if errno else f"{host}: {type}: {reason}")
        self.type = type
        self.reason = reason
        self.errno = errno


def lost(host: str, reason: str) -> Unreachable:
    return Unreachable(
        f"{host}: {reason}, so its state is unknown",
        fix="Check the host and the network, then run the command again.",
    )
