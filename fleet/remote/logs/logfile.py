"""One attempt's log: files named `log.OFFSET`, so that a position stays valid across rotation."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

SEGMENT_BYTES = 16 * 2**20
KEPT_SEGMENTS = 3  # besides the first, which holds the start-up
BLOCK = 256 * 1024


def segments(folder: str) -> list[int]:
    try:
        return sorted(int(name[4:]) for name in os.listdir(folder) if name.startswith("log.") and name[4:].isdigit())
    except OSError:
        return []


def _path(folder: str, start: int) -> str:
    return os.path.join(folder, f"log.{start}")


def end(folder: str) -> int:
    """The offset at which the next output will be written."""
    starts = segments(folder)
    return starts[-1] + os.path.getsize(_path(folder, starts[-1])) if starts else 0


def read(folder: str, offset: int) -> tuple[int, bytes]:
    """The next block at or after an offset, and where it starts: later than asked if that part was rotated away."""
    starts = segments(folder)
    for start in [s for s in starts if s <= offset][-1:] + [s for s in starts if s > offset]:
        with contextlib.suppress(FileNotFoundError), open(_path(folder, start), "rb") as file:
            file.seek(max(offset - start, 0))
            data = file.read(BLOCK)
            if data:
                return max(offset, start), data
    return offset, b""


def blocks(folder: str, offset: int = 0) -> Iterator[bytes]:
    while True:
        offset, data = read(folder, offset)
        if not data:
            return
        offset += len(data)
        yield data


def append(folder: str, data: bytes) -> None:
    with contextlib.suppress(OSError), open(_path(folder, max(segments(folder), default=0)), "ab") as file:
        file.write(data)


def gap_line(size: int) -> bytes:
    return b"[fleet: %d bytes rotated away]\n" % size


def _blocks_backward(folder: str) -> Iterator[tuple[int, bytes]]:
    for start in reversed(segments(folder)):
        with contextlib.suppress(FileNotFoundError), open(_path(folder, start), "rb") as file:
            position = file.seek(0, os.SEEK_END)
            while position:
                size = min(BLOCK, position)
                position = file.seek(position - size)
                yield start + position, file.read(size)


def lines_backward(folder: str) -> Iterator[tuple[int, bytes]]:
    """Each line with its offset, last first. A part that was rotated away is one line that says so."""
    pieces: list[bytes] = []  # of the line whose start is still to be found, last first
    reached = 0
    for offset, block in _blocks_backward(folder):
        end = len(block)
        if offset + end < reached:
            yield reached, b"".join(reversed(pieces))
            yield offset + end, gap_line(reached - offset - end)
            pieces = []
        while True:
            begin = block.rfind(b"\n", 0, end if pieces else end - 1) + 1
            pieces.append(block[begin:end])
            if not begin:
                break
            yield offset + begin, b"".join(reversed(pieces))
            pieces, end = [], begin
        reached = offset
    if pieces:
        yield reached, b"".join(reversed(pieces))


class Writer:
    """Appends, rotates and hides the secret. A full disk loses output and never blocks the engine."""

    def __init__(self, folder: str, secret: bytes = b"", segment_bytes: int = SEGMENT_BYTES) -> None:
        self.folder, self.secret, self.segment_bytes = folder, secret, segment_bytes
        self.start = self.size = self.lost = 0
        self.held = b""
        self.file = self._open(0)

    def _open(self, start: int) -> int:
        return os.open(_path(self.folder, start), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def write(self, data: bytes) -> None:
        if self.secret:
            data = (self.held + data).replace(self.secret, b"********")
            # The end of this block may be the start of the secret.
            keep = next((n for n in range(len(self.secret) - 1, 0, -1) if data.endswith(self.secret[:n])), 0)
            data, self.held = data[: len(data) - keep], data[len(data) - keep :]
        if self.size >= self.segment_bytes and (b"\n" in data or self.size >= 2 * self.segment_bytes):
            cut = data.find(b"\n") + 1
            self._append(data[:cut])
            self._rotate()
            data = data[cut:]
        self._append(data)

    def flush(self) -> None:
        self._append(self.held)
        self.held = b""

    def _append(self, data: bytes) -> None:
        written = 0
        with contextlib.suppress(OSError):
            if self.lost and data:
                self.size += os.write(self.file, b"\n[fleet: %d bytes lost to a full disk]\n" % self.lost)
                self.lost = 0
            written = os.write(self.file, data)
        self.size += written
        self.lost += len(data) - written

    def _rotate(self) -> None:
        with contextlib.suppress(OSError):
            following = self._open(self.start + self.size)
            os.close(self.file)
            self.file, self.start, self.size = following, self.start + self.size, 0
            for start in segments(self.folder)[1:-KEPT_SEGMENTS]:
                os.unlink(_path(self.folder, start))
