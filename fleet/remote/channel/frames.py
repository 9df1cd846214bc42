"""The wire format, for both ends: a header, JSON, then the raw bytes that the JSON points into."""

from __future__ import annotations

import json
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

PING_SECONDS = 5
SILENCE_SECONDS = 25
PATIENCE_SECONDS = 20  # the controller gives up sooner, so that it has reported a dead link within 30 s
CREDIT_BYTES = 2 * 1024 * 1024  # how far a stream may run ahead of its reader

PING, SOURCES, CALL, STREAM, CREDIT, CANCEL, ITEM, RESULT, ERROR = range(9)
NOTE, QUESTION, ANSWER = range(9, 12)  # only between the controller and an inner helper

_MAGIC = b"\xf1\xee"
_HEADER = struct.Struct(">2sBIII")  # magic, kind, request id, length of the JSON, length of the bytes
_BYTES = "\0bytes"


def encode(kind: int, request: int = 0, value: Any = None) -> bytes:
    blobs = bytearray()

    def set_aside(blob: Any) -> dict[str, tuple[int, int]]:
        if not isinstance(blob, (bytes, bytearray)):
            raise TypeError(f"a {type(blob).__name__} cannot be sent: only JSON values and bytes can")
        blobs.extend(blob)
        return {_BYTES: (len(blobs) - len(blob), len(blobs))}

    text = json.dumps(value, default=set_aside, separators=(",", ":")).encode()
    return b"".join((_HEADER.pack(_MAGIC, kind, request, len(text), len(blobs)), text, blobs))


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
        value = _value(buffer[_HEADER.size : text_end], buffer[text_end:size])
        del buffer[:size]
        yield kind, request, value, size


def _value(text: bytearray, blobs: bytearray) -> Any:
    def put_back(item: dict[str, list[int]]) -> object:
        return bytes(memoryview(blobs)[slice(*item[_BYTES])]) if _BYTES in item else item

    return json.loads(text, object_hook=put_back if b'"\\u0000bytes":' in text else None)
