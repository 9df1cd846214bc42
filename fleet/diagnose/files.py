"""Logs in files and pipes, plain or gzipped."""

from __future__ import annotations

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from fleet.errors import BadInput

# Zip, ELF, PNG, JPEG, xz and PDF. To scan one would end in a false "No failure in these logs."
_NOT_TEXT = (b"PK\x03\x04", b"\x7fELF", b"\x89PNG", b"\xff\xd8\xff", b"\xfd7zXZ", b"%PDF")
_GZIP = b"\x1f\x8b"  # a pipe has no suffix to go by


def logs_in(name: str) -> list[str]:
    """The file of that name, or the logs in that folder."""
    if name == "-" or not Path(name).is_dir():
        return [name]
    found = sorted(str(path) for path in Path(name).rglob("*") if path.is_file() and _is_log(path))
    if not found:
        raise BadInput(f"{name}: no *.log, *.out, *.err or *.txt file in this folder", fix="Name the log files.")
    return found


def _is_log(path: Path) -> bool:
    return bool({".log", ".out", ".err", ".txt"}.intersection(path.suffixes))


def chunks_of(name: str, warn: Callable[[str], None]) -> Iterator[bytes]:
    """The text of a file, or of standard input for "-". It never seeks, so the file may be a pipe."""
    try:
        with sys.stdin.buffer if name == "-" else open(name, "rb") as file:
            start = file.read(8)
            if start.startswith(_NOT_TEXT):
                raise BadInput(f"{name}: not a text log", fix="Unpack it, or save the log as text.")
            if start.startswith(_GZIP):
                yield from _unpacked(name, _Rewound(start, file), warn)
            else:
                yield start
                yield from iter(lambda: file.read(1 << 20), b"")
    except OSError as error:
        raise BadInput(
            f"{name}: {(error.strerror or str(error)).lower()}", fix="Check the path and the file."
        ) from None


def _unpacked(name: str, file: io.RawIOBase, warn: Callable[[str], None]) -> Iterator[bytes]:
    lines, any_read = 0, False
    try:
        with gzip.GzipFile(fileobj=file) as packed:
            while chunk := packed.read1(1 << 16):  # unlike read, this returns the data that comes before any damage
                lines, any_read = lines + chunk.count(b"\n"), True
                yield chunk
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        problem = "cut short" if isinstance(error, EOFError) else "damaged"
        if not any_read:
            raise BadInput(
                f"{name}: this gzip file is {problem}, and none of it can be read", fix="Copy it again."
            ) from None
        warn(f"{name} is {problem}; only its first {lines} lines could be read.")


class _Rewound(io.RawIOBase):
    """A stream with the bytes that were already taken from it put back."""

    def __init__(self, start: bytes, file: BinaryIO) -> None:
        self._start, self._file = io.BytesIO(start), file

    def read(self, size: int = -1) -> bytes:
        taken = self._start.read(size)
        return taken + self._file.read(size - len(taken) if size >= 0 else -1)
