"""How the tasks that prepare hosts say what they are doing."""

from __future__ import annotations

import time
from collections import deque

from fleet.events import Event, Listener
from fleet.text import plain

SECONDS_BETWEEN_EVENTS = 0.5


class Progress:
    """Long work on one host. It reports at a pace that a person can read, and keeps the end of the log."""

    def __init__(self, emit: Listener, subject: str, host: str) -> None:
        self.emit, self.subject, self.host = emit, subject, host
        self.stage = ""
        self._lines: deque[str] = deque(maxlen=400)
        self._reported = 0.0

    def begin(self, stage: str) -> None:
        self.stage, self._reported = stage, 0.0
        self._lines.clear()
        self.say(stage)

    def say(self, text: str, fraction: float | None = None) -> None:
        if time.monotonic() - self._reported >= SECONDS_BETWEEN_EVENTS or fraction == 1:
            self._reported = time.monotonic()
            self.emit(Event("progress", self.subject, text, self.host, fraction=fraction))

    def log(self, line: str) -> None:
        if line := plain(line).rstrip()[:400]:
            self._lines.append(line)
            self.say(f"{self.stage}: {line.strip()[:100]}")

    @property
    def lines(self) -> list[str]:
        return list(self._lines)
