"""Work on many things at once. The threads are daemons, so that none holds up an exit."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

from fleet.errors import FleetError
from fleet.remote.channel.workers import Workers

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def side_by_side(
    keys: Sequence[K], function: Callable[[K], T], workers: Workers | None = None
) -> dict[K, T | FleetError]:
    """A key's FleetError is its result. Any other exception is raised when all have finished."""
    results: dict[K, T | FleetError] = {}
    bugs: list[BaseException] = []
    done: SimpleQueue[K] = SimpleQueue()

    def work(key: K) -> None:
        try:
            results[key] = function(key)
        except FleetError as error:
            results[key] = error
        except BaseException as error:
            bugs.append(error)
        done.put(key)

    workers = workers or Workers()
    for key in keys:
        workers.submit(work, key)
    for _ in keys:
        done.get()
    if bugs:
        raise bugs[0]
    return {key: results[key] for key in keys}


def in_background(call: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one does not keep fleet from exiting when it is given up."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
