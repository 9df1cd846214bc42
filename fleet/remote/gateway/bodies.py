"""Find a body's content and its end in bytes that arrive piece by piece. Pure.

http.client's reader cannot be used: it blocks, and it takes chunk sizes such as `-1`, `0x1` and `1_0`.
"""

from __future__ import annotations

import re

from fleet.remote.gateway import limits
from fleet.remote.gateway.errors import HttpError
from fleet.remote.gateway.heads import FIELD

LAST_CHUNK = b"0\r\n\r\n"
_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})(?:[ \t]*;[\t -~\x80-\xff]*)?\r\n")


class Body:
    """A body of `length` bytes. With None, it lasts until the connection closes."""

    def __init__(self, length: int | None) -> None:
        self.left = length
        self.done = length == 0
        self.surplus = b""  # what came after the end

    def feed(self, data: bytes) -> bytes:
        """The content in the next bytes."""
        if self.left is None:
            return data
        content, self.surplus = data[: self.left], data[self.left :]
        self.left -= len(content)
        self.done = not self.left
        return content

    def feed_close(self) -> None:
        self.done = self.left is None


class ChunkedBody(Body):
    """Chunk extensions and trailers are checked and dropped."""

    left: int

    def __init__(self) -> None:
        super().__init__(0)
        self.done = False
        self._part_of_line = b""
        self._read_line = self._size_line
        self._trailers = 0

    def feed(self, data: bytes) -> bytes:
        data, self._part_of_line = self._part_of_line + data, b""
        pieces, at = [], 0
        while at < len(data) and not self.done:
            if self.left:
                pieces.append(data[at : at + self.left])
                at += len(pieces[-1])
                self.left -= len(pieces[-1])
                continue
            end = data.find(b"\n", at, at + limits.CHUNK_LINE_BYTES) + 1
            if not end:
                _require(len(data) - at < limits.CHUNK_LINE_BYTES)
                self._part_of_line = data[at:]
                return b"".join(pieces)
            self._read_line(data[at:end])
            at = end
        self.surplus = data[at:]
        return b"".join(pieces)

    def _size_line(self, line: bytes) -> None:
        found = _SIZE_LINE.fullmatch(line)
        if not found:
            raise _malformed()
        self.left = int(found[1], 16)
        self._read_line = self._end_of_chunk if self.left else self._trailer

    def _end_of_chunk(self, line: bytes) -> None:
        _require(line == b"\r\n")
        self._read_line = self._size_line

    def _trailer(self, line: bytes) -> None:
        if line == b"\r\n":
            self.done = True
            return
        self._trailers += 1
        _require(self._trailers <= limits.HEADERS and line.endswith(b"\r\n") and bool(FIELD.fullmatch(line[:-2])))


def _malformed() -> HttpError:
    return HttpError(400, "The body is not valid chunked encoding.")


def _require(condition: bool) -> None:
    if not condition:
        raise _malformed()


def chunk(content: bytes, last: bool = False) -> bytes:
    framed = b"%x\r\n%s\r\n" % (len(content), content) if content else b""
    return framed + LAST_CHUNK if last else framed
