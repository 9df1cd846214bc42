"""Threads that last for a run. Unlike an executor's they are daemons, so Ctrl-C waits for none of them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Workers:
    def __init__(self) -> None:
        self.closed = False
        self._count = 0
        self._jobs: SimpleQueue[tuple[Callable[[str], Any], str] | None] = SimpleQueue()
        self._done: SimpleQueue[tuple[str, Any, BaseException | None]] = SimpleQueue()

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        for _number in range(self._count):
            self._jobs.put(None)

    def map(self, work: Callable[[str], T], names: Sequence[str]) -> Iterator[tuple[str, T]]:
        """Each name's result, as it comes."""
        for name in names:
            self._jobs.put((work, name))
        while self._count < len(names):
            self._count += 1
            threading.Thread(target=self._serve, daemon=True).start()
        for _ in names:
            name, value, error = self._done.get()
            if error:
                raise error
            yield name, value

    def _serve(self) -> None:
        while (job := self._jobs.get()) and not self.closed:
            work, name = job
            try:
                self._done.put((name, work(name), None))
            except BaseException as error:
                self._done.put((name, None, error))
