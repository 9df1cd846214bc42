"""Waiting for a host that is alive and does not answer: tell the user, and give up in the end."""

from __future__ import annotations

from time import monotonic

from fleet.errors import Unreachable
from fleet.events import Event, Listener, ignore
from fleet.ssh.work import QUICK_SECONDS, Work
from fleet.text import duration

TICK_SECONDS = 1.0
NOTICE_SECONDS = 25  # so that a busy controller too has said something within 30 s
FIRST_GAP_SECONDS = 30
LONGEST_GAP_SECONDS = 300


class Stuck(Unreachable):
    """The host is alive, and a call to it did not return. The call may still run there."""


class Patience:
    """How the links of one pool wait."""

    def __init__(self) -> None:
        self.listener: Listener = ignore
        #: A limit in seconds for work that has none of its own.
        self.longest: float | None = None


class Wait:
    """The clock of one call or stream. Whoever waits calls `check` about once a second."""

    def __init__(self, patience: Patience, host: str, work: Work) -> None:
        self.work = work
        self._patience = patience
        self._host = host
        self._quiet_since = self._next_notice = monotonic()
        self._gap: float = FIRST_GAP_SECONDS

    def restart(self) -> None:
        """The gap between notices stays, so a build that prints once a minute is not reported after each line."""
        self._quiet_since = monotonic()

    def check(self) -> None:
        limit = self.work.limit or self._patience.longest
        if limit and monotonic() - self._quiet_since >= limit:
            raise Stuck(f"{self._host}: {self.work.given_up(limit)}", fix=self.work.advice)
        self.remind(limit)

    def remind(self, limit: float | None = None) -> None:
        now = monotonic()
        quiet = now - self._quiet_since
        if quiet >= NOTICE_SECONDS and now >= self._next_notice:
            self._next_notice = now + self._gap
            self._gap = min(2 * self._gap, LONGEST_GAP_SECONDS)
            text = f"{self._host}: still {self.work.doing}, quiet for {duration(quiet)}"
            if limit:
                text += f"; fleet gives up after {duration(limit)}"
            is_quick = self.work.limit == QUICK_SECONDS
            self._patience.listener(
                Event("warning" if is_quick else "note", text=text, host=self._host, state="waiting")
            )
