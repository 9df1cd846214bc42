"""The gateway's log. No text that a client sent is ever written to it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import time

PROBLEM_LINES = 20
WINDOW_SECONDS = 60.0


def say(text: str) -> None:
    """Drops the line if nobody reads the log, because waiting would stop every stream."""
    line = time.strftime("%Y-%m-%d %H:%M:%S ") + text[:1000].encode("unicode_escape").decode()[:1000] + "\n"
    with contextlib.suppress(OSError):
        if select.select([], [1], [], 0)[1]:
            os.write(1, line.encode())


class ProblemLog:
    """Writes the first few problems of each minute, and counts the rest."""

    def __init__(self) -> None:
        self.count = 0

    def say(self, text: str) -> None:
        if not self.count:
            asyncio.get_running_loop().call_later(WINDOW_SECONDS, self.end_window)
        self.count += 1
        if self.count <= PROBLEM_LINES:
            say(text)

    def end_window(self) -> None:
        if self.count > PROBLEM_LINES:
            say(f"{self.count - PROBLEM_LINES} more problems were not logged")
        self.count = 0
