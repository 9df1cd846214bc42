"""Receives a stream, and feeds it to a command as it arrives.

The stream is also kept in a spool file, from which the next host is supplied and the next run resumes. A host with no
room for that file keeps only a few chunks in memory, and supplies nobody.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import threading

from fleet.remote import shell, store
from fleet.remote.channel.calls import Problem
from fleet.remote.transfer.chunks import CHUNK, WAIT_SECONDS, Receiver, digest_of
from fleet.remote.transfer.folder import writing
from fleet.remote.transfer.incoming import try_to_lock, write_at
from fleet.remote.transfer.stream import AHEAD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Iterator

    from fleet.remote.transfer.types import Ask, Outcome

_SPARE_BYTES = 64 * 2**20
_OUTPUT_BYTES = 64 * 1024


def open_spool(name: str, room: int) -> IO[bytes] | None:
    """The locked spool file of this name, if there is room. Those of other streams are removed, unless in use."""
    with contextlib.suppress(OSError):
        folder = store.user_dir(".spool")
        for other in set(os.listdir(folder)) - {name}:
            with open(os.path.join(folder, other), "r+b") as file:
                if try_to_lock(file.fileno(), file.name):
                    os.unlink(file.name)
        path = os.path.join(folder, name)
        with contextlib.ExitStack() as undo:
            spool = undo.enter_context(open(path, "r+b", 0, opener=lambda *_: os.open(path, os.O_RDWR | os.O_CREAT)))
            if not try_to_lock(spool.fileno(), path):
                return None
            if shutil.disk_usage(folder).free + os.path.getsize(path) >= room + _SPARE_BYTES:
                undo.pop_all()
                return spool
            os.unlink(path)
    return None


class Spool(Receiver):
    def __init__(self, argv: list[str], size: int, file: IO[bytes] | None) -> None:
        """`size` is only an estimate."""
        super().__init__()
        self.missing, self.can_supply, self._file = size, file is not None, file
        self._resumable = os.fstat(file.fileno()).st_size if file else 0
        self._digests: dict[int, bytes] = {}
        self._in_memory: dict[int, bytes] = {}
        self._last: tuple[int, int] | None = None  # the number and the length of the chunk that ends the stream
        self._first_lacking = self._fed = self._handed_out = 0
        self._status: int | None = None
        self._output = b""
        self._is_spent = False
        self._command = threading.Thread(target=self._run, args=(argv,), daemon=True)
        self._command.start()

    def read(self, asker: str, file: int, chunk: int, wait: float) -> tuple[bytes, bytes] | None:
        with self._changed:
            self._changed.wait_for(lambda: chunk in self._digests or self._is_whole(), wait)
            if self._last and chunk > self._last[0]:
                return digest_of(b""), b""
            if chunk not in self._digests and self._is_whole():
                raise Problem("it has stopped receiving")
            digest = self._digests.get(chunk)
        return (digest, self._data(chunk)) if digest else None

    def finish(self) -> Outcome:
        self._command.join()
        assert self._status is not None
        self._is_spent = True
        output = self._output.decode(errors="replace").strip()
        return {"received": self._received, "written": [], "unstamped": [], "status": self._status, "output": output}

    def close(self) -> None:
        super().close()
        self._command.join(2 * shell.GRACE_SECONDS)
        if self._file:
            with self._file, contextlib.suppress(OSError):
                if self._is_spent:
                    os.unlink(self._file.name)

    def _data(self, chunk: int) -> bytes:
        if self._file is None:
            return self._in_memory.pop(chunk)
        length = self._last[1] if self._last and self._last[0] == chunk else CHUNK
        return os.pread(self._file.fileno(), length, chunk * CHUNK)

    def _run(self, argv: list[str]) -> None:
        reading, to_command = os.pipe()
        threading.Thread(target=self._feed, args=(to_command,), daemon=True).start()
        status = shell.CANNOT_START
        try:
            with contextlib.closing(shell.output(argv, stdin=reading)) as items:
                for item in itertools.takewhile(lambda _: not self._is_closed, items):
                    if item:
                        self._output = (self._output + item.get("out", item.get("err", b"")))[-_OUTPUT_BYTES:]
                        status = item.get("rc", status)
        finally:
            os.close(reading)
            with self._changed:
                self._status = status
                self._changed.notify_all()

    def _feed(self, descriptor: int) -> None:
        """A stream that was cut short must not seem to end, so its pipe stays open until the command is gone."""
        with contextlib.suppress(OSError, ValueError), open(descriptor, "wb") as pipe:
            while not (self._last and self._fed > self._last[0]):
                with self._changed:
                    self._changed.wait_for(lambda: self._fed in self._digests or self._status is not None)
                    if self._status is not None:
                        return
                pipe.write(self._data(self._fed))
                with self._changed:
                    self._fed += 1
                    self._changed.notify_all()

    def _next_batch(self) -> list[tuple[int, int]] | None:
        def may_go_on() -> bool:
            return self._handed_out < (self._first_lacking if self._file else self._fed) + AHEAD or self._is_whole()

        turn = self._turn  # a new one may begin during the wait, and this stream would drop a chunk of that one
        return super()._next_batch() if self._changed.wait_for(may_go_on, WAIT_SECONDS) and turn == self._turn else []

    def _lacking(self) -> Iterator[tuple[int, int, int]]:
        self._handed_out = self._first_lacking
        return self._from(self._first_lacking)

    def _from(self, chunk: int) -> Iterator[tuple[int, int, int]]:
        while not (self._last and chunk > self._last[0]):
            if chunk not in self._digests:
                self._handed_out = chunk + 1
                yield 0, chunk, CHUNK
            chunk += 1

    def _have(self, file: int, chunk: int) -> list[bytes]:
        """A short chunk is left out, since only its data shows that it is the last."""
        if self._file and (chunk + 1) * CHUNK <= self._resumable:
            return [digest_of(os.pread(self._file.fileno(), CHUNK, chunk * CHUNK))]
        return []

    def _store(self, ask: Ask, digest: bytes, data: bytes | None) -> None:
        chunk, length = ask["chunk"], CHUNK if data is None else len(data)
        if self._file and data:
            with writing(self._file.name):
                write_at(self._file.fileno(), data, chunk * CHUNK)
        with self._changed:
            if chunk in self._digests:
                return
            if self._file is None:
                self._in_memory[chunk] = data or b""
            if length < CHUNK and (self._last is None or chunk < self._last[0]):
                self._last = (chunk, length)
            self._digests[chunk] = digest
            while self._first_lacking in self._digests:
                self._first_lacking += 1
            self._count(length, was_sent=data is not None)

    def _is_whole(self) -> bool:
        """Or the command has ended, and wants no more."""
        return self._status is not None or (self._last is not None and self._first_lacking > self._last[0])
