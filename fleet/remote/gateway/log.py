"""The gateway's log. No text that a client sent is ever written to it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import time
from collections import Counter

WINDOW_SECONDS = 60.0


def say(text: str) -> None:
    """Drops the line if nobody reads the log, because waiting would stop every stream."""
    line = time.strftime("%Y-%m-%d %H:%M:%S ") + text.encode("unicode_escape").decode()[:1000] + "\n"
    with contextlib.suppress(OSError):
        if select.select([], [1], [], 0)[1]:
            os.write(1, line.encode())


class ProblemLog:
    """Writes each problem once a minute, and counts its repeats. The texts are fixed, so there are few of them."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def say(self, text: str) -> None:
        if not self.counts:
            asyncio.get_running_loop().call_later(WINDOW_SECONDS, self.end_window)
        self.counts[text] += 1
        if self.counts[text] == 1:
            say(text)

    def end_window(self) -> None:
        for text, count in self.counts.items():
            if count > 1:
                say(f"{count - 1} more in the last minute: {text}")
        self.counts.clear()
