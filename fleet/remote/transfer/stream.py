"""A source of unknown size, such as `docker save`. It is file number 0, and a short chunk ends it."""

from __future__ import annotations

import threading
import time

from fleet.remote.channel.calls import Problem
from fleet.remote.transfer.chunks import CHUNK, Supplier, digest_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Generator

    Pieces = Generator["bytes | None", None, None]

AHEAD = 8  # no receiver asks for a chunk that is further than this beyond the first that it lacks
WINDOW = 2 * AHEAD + 4
_ABSENT_SECONDS = 10


class Replay(Supplier):
    """Keeps only the latest chunks, and waits for its slowest asker. For an older chunk it starts the source again."""

    def __init__(self, start: Callable[[], Pieces]) -> None:
        self._start = start
        self._pieces = start()
        self._buffer = bytearray()
        self._window: dict[int, bytes] = {}
        self._next = 0
        self._has_ended = False
        self._digests: list[bytes] = []
        self._askers: dict[str, tuple[int, float]] = {}  # what each asked for last, and when
        self._error: Exception | None = None
        self._lock = threading.Lock()

    def read(self, asker: str, file: int, chunk: int, wait: float) -> tuple[bytes, bytes] | None:
        deadline = time.monotonic() + wait
        while True:
            with self._lock:
                if self._error:
                    raise self._error
                self._askers[asker] = (chunk, time.monotonic())
                if chunk in self._window:
                    return self._digests[chunk], self._window[chunk]
                if chunk < self._next:
                    self._start_again()
                if self._has_ended:
                    return digest_of(b""), b""
                has_moved = self._make_room() and self._advance()
            if time.monotonic() > deadline:
                return None
            if not has_moved:
                time.sleep(0.005)

    def close(self) -> None:
        self._error = self._error or Problem("the transfer is over")
        if self._lock.acquire(timeout=2):  # or else the source hangs, and ends with the helper
            self._pieces.close()
            self._lock.release()

    def _start_again(self) -> None:
        self._pieces.close()
        self._pieces, self._buffer, self._window = self._start(), bytearray(), {}
        self._next, self._has_ended = 0, False

    def _make_room(self) -> bool:
        if len(self._window) < WINDOW:
            return True
        oldest, since = min(self._window), time.monotonic() - _ABSENT_SECONDS
        if any(when > since and chunk - AHEAD <= oldest for chunk, when in self._askers.values()):
            return False
        del self._window[oldest]
        return True

    def _advance(self) -> bool:
        """Whether there is one more chunk."""
        try:
            while len(self._buffer) < CHUNK:
                piece = next(self._pieces)
                if piece is None:
                    return False
                self._buffer += piece
        except StopIteration:
            self._has_ended = True
        except Exception as error:
            self._error = error
            raise
        data = bytes(memoryview(self._buffer)[:CHUNK])
        del self._buffer[:CHUNK]
        digest = digest_of(data)
        if self._next == len(self._digests):
            self._digests.append(digest)
        elif digest != self._digests[self._next]:
            self._error = Problem("it changed while it was being sent", "Run it again.")
            raise self._error
        self._window[self._next] = data
        self._next += 1
        return True
