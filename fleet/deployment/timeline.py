"""Where the time of an `up` went, worked out from its events."""

from __future__ import annotations

import threading
from collections.abc import Callable

from fleet.events import Event, Listener


class Timeline:
    """A listener that passes each event on."""

    def __init__(self, emit: Listener, clock: Callable[[], float]) -> None:
        self._emit, self._clock = emit, clock
        self._plays: list[tuple[str, float]] = []
        self._stages: dict[tuple[str, str], list[tuple[str, float]]] = {}  # by process and host
        self._lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if event.kind == "play":
                self._plays.append((event.subject, self._clock()))
            elif event.kind == "process":
                stage = event.text if event.state == "starting" else ""
                self._stages.setdefault((event.subject, event.host), []).append((stage, self._clock()))
        self._emit(event)

    def phases(self) -> dict[str, float]:
        """Seconds by play."""
        return _lengths(self._plays, self._clock())

    def stages(self) -> dict[str, float]:
        """Seconds by stage, of the process that took longest to start. Its retries are added up."""
        now = self._clock()
        each = [
            {stage: took for stage, took in _lengths(marks, now).items() if stage} for marks in self._stages.values()
        ]
        return max(each, key=lambda stages: sum(stages.values()), default={})


def _lengths(marks: list[tuple[str, float]], end: float) -> dict[str, float]:
    lengths: dict[str, float] = {}
    for (name, began), (_, ended) in zip(marks, [*marks[1:], ("", end)], strict=False):
        lengths[name] = round(lengths.get(name, 0) + ended - began, 3)
    return lengths
