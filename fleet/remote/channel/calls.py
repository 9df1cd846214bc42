"""What every helper does with a call: run the function, and encode its result or its exception."""

from __future__ import annotations

import subprocess

from fleet.remote.channel import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from fleet.remote.channel.types import Failure


class Problem(Exception):
    """Ends a call with a message for the user. `refused` says that nothing is broken, and fleet chose not to act."""

    def __init__(self, message: str, fix: str = "", refused: bool = False) -> None:
        super().__init__(message)
        self.fix = fix
        self.refused = refused


def reply(request: int, run: Callable[[], object]) -> bytes:
    """The last frame of a request."""
    try:
        return frames.encode(frames.RESULT, request, run(), pack=True)
    except BaseException as error:
        return frames.encode(frames.ERROR, request, described(error))


def described(error: BaseException) -> Failure:
    if isinstance(error, Problem):
        return {"message": str(error), "fix": error.fix, "refused": error.refused}
    if isinstance(error, subprocess.TimeoutExpired):  # its text is the whole command line, with scripts and secrets
        return {"argv": error.cmd, "seconds": error.timeout}
    return {
        "type": type(error).__name__,
        "reason": str(error),
        "errno": error.errno if isinstance(error, OSError) else None,
    }
