"""Daemon threads that are used again. There is no limit, so a job may wait for another."""

from __future__ import annotations

import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

IDLE_SECONDS = 10


class Workers:
    def __init__(self) -> None:
        self._wake = threading.Condition(threading.Lock())
        self._jobs: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self._idle = 0

    def submit(self, function: Callable[..., object], *arguments: Any) -> None:
        with self._wake:
            if self._idle > len(self._jobs):
                self._jobs.append((function, arguments))
                self._wake.notify()
                return
        threading.Thread(target=self._work, args=([(function, arguments)],), daemon=True).start()

    def _work(self, mine: list[tuple[Callable[..., object], tuple[Any, ...]]]) -> None:
        while mine:
            function, arguments = mine.pop()
            function(*arguments)
            del function, arguments  # an idle thread must not keep them alive
            with self._wake:
                self._idle += 1
                if self._wake.wait_for(lambda: self._jobs, IDLE_SECONDS):
                    mine.append(self._jobs.pop(0))
                self._idle -= 1
