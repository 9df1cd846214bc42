"""Something that many threads want and one makes."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from fleet.errors import FleetError

T = TypeVar("T")


class Once(Generic[T]):
    """A failure is kept too, so that thirty hosts do not each wait for the same dead bastion."""

    def __init__(self) -> None:
        self.value: T | None = None
        self.error: FleetError | None = None
        self._lock = threading.Lock()

    def get(self, make: Callable[[], T]) -> T:
        with self._lock:
            if self.error:
                raise self.error.with_traceback(None)
            if self.value is None:
                try:
                    self.value = make()
                except FleetError as error:
                    self.error = error
                    raise
            return self.value
