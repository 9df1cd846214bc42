"""Chunks are asked for by number and verified. This is the same over TLS and over the SSH channel."""

from __future__ import annotations

import hashlib
import threading

from fleet.remote.channel.calls import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterator

    from fleet.remote.transfer.types import Answer, Ask, Outcome, Progress

CHUNK = 2**20
DIGEST_BYTES = 16
STREAMS = 4  # requests in flight to one receiver, each with a connection and a thread of its own
WAIT_SECONDS = 1.0  # then a supplier answers "not yet", so that silence means that it is dead
_BATCH_ASKS = 1000


class Spoiled(Problem):
    """A chunk does not match the digest that its source gave it."""


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def chunks_in(size: int) -> int:
    """An empty file has one chunk too."""
    return max(1, -(-size // CHUNK))


def length_of(chunk: int, size: int) -> int:
    return min(CHUNK, size - chunk * CHUNK)


def pump(
    answer: Callable[[list[Ask]], list[Answer]],
    exchange: Callable[[list[Ask], list[Answer]], list[Ask] | None],
    going: Callable[[], bool],
) -> None:
    """One stream: carry a receiver's asks to a supplier, and the answers back."""
    asks = exchange([], [])
    while asks is not None and going():
        asks = exchange(asks, answer(asks) if asks else [])


class Supplier:
    """Whatever has chunks."""

    def read(self, asker: str, file: int, chunk: int, wait: float) -> tuple[bytes, bytes] | None:
        """A chunk's digest and data. None if it has not come within `wait` seconds."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def answer(self, asker: str, asks: list[Ask]) -> list[Answer]:
        """Answers to the first of these, as far as the chunks are here."""
        answers: list[Answer] = []
        for ask in asks:
            found = self.read(asker, ask["file"], ask["chunk"], 0 if answers else WAIT_SECONDS)
            if found is None:
                break
            digest, data = found
            answers.append({"digest": digest, "data": None if digest in ask["have"] else data})
        return answers


class Receiver(Supplier):
    """It hands out the chunks that it lacks to several streams, and supplies those that it has to the next host."""

    def __init__(self) -> None:
        self.missing = 0
        self.can_supply = True
        self._changed = threading.Condition()
        self._done = self._received = 0
        self._is_closed = False
        self._error: Problem | None = None
        self._turn = -1
        self._pending: Iterator[tuple[int, int, int]] = iter(())

    def exchange(self, turn: int, asks: list[Ask], answers: list[Answer]) -> list[Ask] | None:
        """Store the answers, and say what to ask next. None ends the stream.

        Each supplier has a turn of its own. A new turn asks again for all that the last one did not bring.
        """
        for ask, answer in zip(asks, answers):
            self._accept(ask, answer["digest"], answer["data"])
        with self._changed:
            if self._error:
                raise self._error
            if turn > self._turn:
                self._turn, self._pending = turn, self._lacking()
            if turn < self._turn or self._is_closed or self._is_whole():
                return None
            if len(answers) < len(asks):
                return asks[len(answers) :]
            batch = self._next_batch()
        if batch is None:
            return None
        return [{"file": file, "chunk": chunk, "have": self._have(file, chunk)} for file, chunk in batch]

    def progress(self) -> Progress:
        with self._changed:
            return {"done": self._done, "received": self._received, "is_whole": self._is_whole()}

    def finish(self) -> Outcome:
        raise NotImplementedError

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _accept(self, ask: Ask, digest: bytes, data: bytes | None) -> None:
        is_sound = digest in ask["have"] if data is None else digest == digest_of(data)
        if not is_sound:
            raise Spoiled("a chunk arrived spoiled", "Run it again. If it recurs, check the memory and the disks.")
        try:
            self._store(ask, digest, data)
        except Problem as error:
            self._error = error  # nobody may be listening to this stream any more
            raise

    def _next_batch(self) -> list[tuple[int, int]] | None:
        """Small files go together, up to the size of a chunk. The caller holds the lock."""
        batch, size = [], 0
        for file, chunk, length in self._pending:
            batch.append((file, chunk))
            size += length
            if size >= CHUNK or len(batch) == _BATCH_ASKS:
                break
        return batch or None

    def _count(self, length: int, was_sent: bool) -> None:
        """The caller holds the lock."""
        self._done += length
        self._received += length if was_sent else 0
        self._changed.notify_all()

    def _lacking(self) -> Iterator[tuple[int, int, int]]:
        """File, chunk and length."""
        raise NotImplementedError

    def _have(self, file: int, chunk: int) -> list[bytes]:
        raise NotImplementedError

    def _store(self, ask: Ask, digest: bytes, data: bytes | None) -> None:
        raise NotImplementedError

    def _is_whole(self) -> bool:
        raise NotImplementedError
