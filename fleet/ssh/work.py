"""What each function of fleet/remote is doing, in the user's words, and how long it may be quiet."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fleet.remote.work import MARKS
from fleet.text import duration, plain

QUICK_SECONDS = 90
SLOW_SECONDS = 360  # longer than the timeouts of the tools that functions run

_LIMITS = {"quick": QUICK_SECONDS, "slow": SLOW_SECONDS, None: None}
_FIXES = {
    "disk": "A file system there may be hung, as NFS is when its server is away. See whether `df` answers on the host.",
    "file": "Its file system may be hung, as NFS is when its server is away. See whether it can be read on the host.",
    "docker": "Docker may be hung. See whether `docker ps` answers on the host.",
    "disk or docker": "Docker or a file system may be hung. See whether `docker ps` and `df` answer on the host.",
}


@dataclass(frozen=True)
class Work:
    doing: str  # completes "HOST: still ..." and "HOST: gave up ..."
    limit: float | None = QUICK_SECONDS  # seconds of quiet before fleet gives up; None for never
    fix: str = _FIXES["disk"]
    expects_output: bool = False  # or else a stream that is only idle, as for `logs -f`, does not count as quiet

    def given_up(self, seconds: float) -> str:
        return f"gave up {self.doing} after {duration(seconds)} with no answer"

    @property
    def advice(self) -> str:
        return f"{self.fix}\nThen run the command again."


def work_of(function: Callable[..., object], arguments: Mapping[str, object]) -> Work:
    """What the function's `@work` mark says. A function without one is taken to be quick."""
    if function not in MARKS:
        return Work(f"running {function.__name__}")
    doing, speed, hung, shows, expects_output = MARKS[function]
    limit: float | None = _LIMITS[speed]
    timeout = arguments.get("timeout")
    if limit and isinstance(timeout, int | float):  # the function's own timeout must run out first
        limit += timeout
    if shown := arguments.get(shows):
        subject = ", ".join(shown) if isinstance(shown, list) else str(shown)
        doing = f"{doing} {plain(subject)}"
    return Work(doing, limit, _FIXES[hung], expects_output)


def command(argv: Sequence[str], timeout: float | None = None) -> Work:
    """A command goes by its program's name alone, and Docker's by its verb too."""
    names = [posixpath.basename(word) for word in argv[:4]]
    if names[:3] == ["sudo", "-n", "docker"]:
        names = names[2:]
    program = " ".join(names[:2] if names[:1] == ["docker"] else names[:1])
    limit = None if timeout is None else timeout + QUICK_SECONDS
    return Work(f"running {plain(program)}", limit, _FIXES["disk or docker"], expects_output=True)
