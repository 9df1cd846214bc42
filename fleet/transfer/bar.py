"""One host's bar: how far it is, how fast it goes, and how long the rest will take."""

from __future__ import annotations

from collections import deque

from fleet.events import Event
from fleet.text import duration, size

SECONDS_BETWEEN_EVENTS = 0.5
RATE_SECONDS = 10


class Bar:
    def __init__(self, subject: str, host: str, total: int, now: float) -> None:
        self._subject, self._host, self._total = subject, host, total
        self._samples = deque([(now, 0)])

    def moved(self, done: int, now: float) -> Event | None:
        """The first bytes are shown at once. None if it is too early to say more."""
        last_time, last_done = self._samples[-1]
        if not done or (last_done and now - last_time < SECONDS_BETWEEN_EVENTS):
            return None
        self._samples.append((now, done))
        while now - self._samples[1][0] >= RATE_SECONDS:
            self._samples.popleft()
        since, done_then = self._samples[0]
        rate = (done - done_then) / max(now - since, 1e-3)
        text = f"{size(done)}, {size(rate)}/s"
        if done < self._total:  # a stream can be longer than its estimate
            left = f"{duration((self._total - done) / rate)} left" if rate else "stalled"
            text = f"{size(done)} of {size(self._total)}, {size(rate)}/s, {left}"
        return self.saying(text, min(done / max(self._total, 1), 0.99))

    def saying(self, text: str, fraction: float | None = None) -> Event:
        return Event("progress", self._subject, text, self._host, fraction=fraction)
