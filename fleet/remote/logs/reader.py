"""Read and follow the logs of attempts."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleet.remote.lifecycle import runtime
from fleet.remote.lifecycle.attempt import Attempt, attempts_of, latest, number_of
from fleet.remote.logs import logfile, loglines
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import LogChunk, LogCursor, LogLocation

CANN_LOG_FILES = 64
TAIL_BYTES = 4000


@work("reading the logs of", shows="process")
def locate(
    name: str, process: str, attempt: int, lines: int | None, grep: str | None, health_checks: bool = True
) -> LogLocation:
    """Where the last `lines` lines that would be printed begin. `attempt` counts back from the latest if 0 or less."""
    folders = {number_of(folder): folder for folder in attempts_of(name, process)}
    number = attempt if attempt > 0 else max(folders, default=0) + attempt
    if number not in folders:
        return {"cursor": None, "kept": list(folders)}
    offset = 0
    if lines == 0:
        for at, line in itertools.islice(logfile.lines_backward(folders[number]), 1):
            offset = at + len(line) if line.endswith(b"\n") else at
    elif lines is not None:
        for at, _ in itertools.islice(_printed_backward(Attempt(folders[number]), grep, health_checks), lines):
            offset = at
    return {"cursor": {"attempt": number, "offset": offset}, "kept": list(folders)}


def _printed_backward(attempt: Attempt, grep: str | None, health_checks: bool) -> Iterator[tuple[int, bytes]]:
    ours = None if health_checks else loglines.HealthChecks(attempt.spec)
    pattern = re.compile(grep) if grep else None
    for offset, line in logfile.lines_backward(attempt.folder):
        if ours and ours.includes(line):
            continue
        if pattern is None or pattern.search(loglines.shown(line)):
            yield offset, line


@work("reading logs in /var/tmp")
def follow(name: str, cursors: dict[str, LogCursor], health_checks: bool = True) -> Iterator[LogChunk | None]:
    """Whole lines, each batch with the cursor that follows it, so that a reader can resume exactly there."""
    readers = [_Reader(name, process, cursor, True, health_checks) for process, cursor in cursors.items()]
    while True:
        for reader in readers:
            data = reader.next_lines()
            if data:
                yield {"id": reader.process, "data": data, "cursor": reader.cursor.copy()}
        yield None
        if all(reader.last_read <= logfile.BLOCK // 2 for reader in readers):
            time.sleep(0.05)


@work("reading logs in /var/tmp")
def read(name: str, cursors: dict[str, LogCursor], health_checks: bool) -> Iterator[LogChunk | None]:
    """One log after another, each as far as it reaches when its turn comes. A chunk without data ends each."""
    for process, cursor in cursors.items():
        reader = _Reader(name, process, cursor, False, health_checks)
        end = logfile.end(reader.folder) if reader.folder else 0
        while True:
            data = reader.next_lines()
            yield {"id": process, "data": data, "cursor": reader.cursor.copy()} if data else None
            if not reader.last_read or reader.cursor["offset"] >= end:
                break
        yield {"id": process, "data": b"", "cursor": reader.cursor}


class _Reader:
    """Reads one process's log a block at a time. Its cursor is always at the start of a line."""

    def __init__(self, name: str, process: str, cursor: LogCursor, follow: bool, health_checks: bool) -> None:
        self.name, self.process, self.follow, self.health_checks = name, process, follow, health_checks
        self.last_read = 0  # the size of the last block
        self._open(cursor["attempt"], cursor["offset"])

    def _folders(self) -> dict[int, str]:
        return {number_of(folder): folder for folder in attempts_of(self.name, self.process)}

    def _open(self, attempt: int, offset: int) -> None:
        self.cursor: LogCursor = {"attempt": attempt, "offset": offset}
        self.position = offset
        self.unfinished = b""  # the line that has been read only in part
        self.folder = self._folders().get(attempt, "")
        self.hidden = None
        if self.folder and not self.health_checks:
            self.hidden = loglines.HealthChecks(Attempt(self.folder).spec)

    def next_lines(self) -> bytes:
        later = [number for number in self._folders() if number > self.cursor["attempt"]]
        finished = not self.follow or bool(later) or os.path.exists(os.path.join(self.folder, "exit.json"))
        start, block = logfile.read(self.folder, self.position)
        self.last_read = len(block)
        if block:
            lines = self._skip_gap(start) + self._take(block)
        elif finished and self.unfinished:
            lines = self._end_line()
        elif self.follow and later:
            self._open(later[0], 0)
            lines = b"[fleet: attempt %d]\n" % later[0]
        else:
            lines = b""
        return self.hidden.removed_from(lines) if self.hidden else lines

    def _end_line(self) -> bytes:
        line, self.unfinished = self.unfinished, b""
        self.cursor["offset"] = self.position
        return loglines.ended(line) if line else b""

    def _skip_gap(self, start: int) -> bytes:
        if start == self.position:
            return b""
        gap, self.position = start - self.position, start
        return self._end_line() + logfile.gap_line(gap)

    def _take(self, block: bytes) -> bytes:
        lines = b""
        first, last = block.find(b"\n"), block.rfind(b"\n")
        if first >= 0:
            lines = loglines.ended(self.unfinished + block[:first]) + block[first + 1 : last + 1]
            self.unfinished = b""
            self.cursor["offset"] = self.position + last + 1
        self.unfinished = loglines.last_state(self.unfinished + block[last + 1 :])[: loglines.LONGEST + 1]
        self.position += len(block)
        return lines


@work("reading the logs of", shows="process")
def tail(name: str, process: str, lines: int) -> bytes:
    """The start of each of the last lines, without fleet's own requests."""
    last = itertools.islice(_printed_backward(latest(name, process), None, health_checks=False), lines)
    starts = [loglines.last_state(line.rstrip(b"\n"))[:TAIL_BYTES] for _, line in last]
    return b"".join(map(loglines.ended, reversed(starts)))


@work("reading the logs of", shows="process")
def remark(name: str, process: str, text: str) -> None:
    """Add a line of fleet's own to the log of an attempt that has ended."""
    logfile.append(latest(name, process).folder, f"fleet: {text}\n".encode())


@work("reading the logs of", shows="process")
def whole(name: str, process: str) -> Iterator[bytes]:
    return logfile.blocks(latest(name, process).folder)


@work("collecting CANN's logs of", limit="slow", hung="disk or docker", shows="process")
def cann_logs(name: str, process: str) -> list[str]:
    """The paths of CANN's own logs (plog) of the latest attempt."""
    attempt = latest(name, process)
    runtime.save_cann_logs(attempt)
    chosen = attempt.spec["settings"]["env"].get(runtime.CANN_LOGS) if "settings" in attempt.spec else None
    paths = [path for top in filter(None, (attempt.path("cann"), chosen)) for path in _written_since(top, attempt)]
    return sorted(paths, key=lambda path: ("/debug/" not in path, path))[:CANN_LOG_FILES]


def _written_since(top: str, attempt: Attempt) -> Iterator[str]:
    for folder, _, files in os.walk(top):
        for path in (os.path.join(folder, file) for file in files if file.startswith("plog")):
            with contextlib.suppress(OSError):
                if os.path.getmtime(path) >= attempt.record.get("time", 0) - 1:
                    yield path


@work("reading", hung="file", shows="path")
def file(path: str) -> Iterator[bytes]:
    with contextlib.suppress(OSError), open(path, "rb") as opened:
        yield from iter(lambda: opened.read(logfile.BLOCK), b"")
