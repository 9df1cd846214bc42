"""The wire format, for both ends: a header, JSON, then the raw bytes that the JSON points into."""

from __future__ import annotations

import json
import os
import struct
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

PING_SECONDS = 5
SILENCE_SECONDS = 25
PATIENCE_SECONDS = 20  # the controller gives up sooner, so that it has reported a dead link within 30 s
CREDIT_BYTES = 2 * 1024 * 1024  # how far a stream may run ahead of its reader

PING, SOURCES, CALL, STREAM, CREDIT, CANCEL, ITEM, RESULT, ERROR = range(9)
NOTE, QUESTION, ANSWER = range(9, 12)  # only between the controller and an inner helper
PACKED = 12  # its bytes are other frames, compressed

_PACK_FROM_BYTES = 1024
_BULK_BYTES = 1024 * 1024
_MAGIC = b"\xf1\xee"
_HEADER = struct.Struct(">2sBIII")  # magic, kind, request id, length of the JSON, length of the bytes
_BYTES = "\0bytes"


def encode(kind: int, request: int = 0, value: Any = None, pack: bool = False) -> bytes:
    """With `pack`, all but bulk data is compressed, since a new connection needs a round trip for each doubling."""
    blobs: list[bytes | bytearray] = []
    size = 0

    def set_aside(blob: Any) -> dict[str, tuple[int, int]]:
        nonlocal size
        if not isinstance(blob, (bytes, bytearray)):
            raise TypeError(f"a {type(blob).__name__} cannot be sent: only JSON values and bytes can")
        blobs.append(blob)
        size += len(blob)
        return {_BYTES: (size - len(blob), size)}

    text = json.dumps(value, default=set_aside, separators=(",", ":")).encode()
    frame = b"".join((_HEADER.pack(_MAGIC, kind, request, len(text), size), text, *blobs))
    if pack and len(frame) >= _PACK_FROM_BYTES and all(len(blob) < _BULK_BYTES for blob in blobs):
        return encode(PACKED, 0, zlib.compress(frame, 1 if blobs else 6))
    return frame


def write(descriptor: int, frame: bytes) -> None:
    rest = memoryview(frame)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def decode(receive: Callable[[], bytes], start: bytes = b"") -> Iterator[tuple[int, int, Any, int]]:
    """Kind, request id, value and size of each frame, until `receive` returns nothing."""
    buffer = bytearray(start)

    def filled(size: int) -> bool:
        while len(buffer) < size:
            data = receive()
            if not data:
                return False
            buffer.extend(data)
        return True

    while filled(_HEADER.size):
        magic, kind, request, text_size, blobs_size = _HEADER.unpack_from(buffer)
        if magic != _MAGIC:
            raise ValueError(f"something else wrote to the channel: {bytes(buffer[:60])!r}")
        text_end = _HEADER.size + text_size
        size = text_end + blobs_size
        if not filled(size):
            return
        with memoryview(buffer) as view:
            value = _value(bytes(view[_HEADER.size : text_end]), view, text_end)
        del buffer[:size]
        if kind == PACKED:
            yield from decode(bytes, zlib.decompress(value))
        else:
            yield kind, request, value, size


def _value(text: bytes, frame: memoryview, blobs_at: int) -> Any:
    def put_back(item: dict[str, list[int]]) -> object:
        if _BYTES not in item:
            return item
        start, end = item[_BYTES]
        return bytes(frame[blobs_at + start : blobs_at + end])

    return json.loads(text, object_hook=put_back if b'"\\u0000bytes":' in text else None)
