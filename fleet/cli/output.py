"""A full disk or a closed pipe behind stdout or stderr must not break off a launch half-way."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, TextIO

from fleet import Failed


class Lost(Exception):
    """stdout takes no more. Not an OSError, which rich and typer would each handle in their own way."""


class _Descriptor(io.FileIO):
    """Drops all output from its first failure on, so that a file has no gap in the middle."""

    error: OSError | None = None
    stop_when_lost = False

    def write(self, data: Any) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
                if self.stop_when_lost:
                    raise Lost from None
        return len(data)


_stdout: _Descriptor | None = None


def guard(stop_when_lost: bool) -> None:
    """From here on, no write to stdout or stderr raises an OSError."""
    global _stdout
    sys.stdout, _stdout = _guarded(sys.stdout)
    sys.stderr, _ = _guarded(sys.stderr)
    if _stdout:
        _stdout.stop_when_lost = stop_when_lost


def _guarded(stream: TextIO | None) -> tuple[TextIO, _Descriptor | None]:
    if stream is None:  # it was closed before we started
        return open(os.devnull, "w", encoding="utf-8"), None
    if not isinstance(stream, io.TextIOWrapper):
        return stream, None
    stream.reconfigure(errors="replace")  # a log may hold what the terminal's encoding cannot
    if stream.isatty():
        return stream, None
    descriptor = _Descriptor(stream.fileno(), "w", closefd=False)
    promptly = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(io.BufferedWriter(descriptor), stream.encoding, "replace", None, promptly), descriptor


def is_lost() -> bool:
    return _stdout is not None and _stdout.error is not None


def finish() -> Failed | None:
    """Flush, and return the error if output is missing. A reader that went away, as `head` does, misses nothing."""
    if _stdout is None:
        return None
    _stdout.stop_when_lost = False
    sys.stdout.flush()
    if _stdout.error is None or isinstance(_stdout.error, BrokenPipeError):
        return None
    return Failed(
        f"the output is incomplete: {_stdout.error.strerror}",
        fix="Free some space, or send it elsewhere. What the command did on the hosts stays done.",
    )
