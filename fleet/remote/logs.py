"""Read and follow the logs of attempts."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from . import logfile, places
from .attempt import Attempt, attempts_of, latest, number_of

CANN_LOG_FILES = 64


def locate(name: str, process: str, attempt: int, lines: int | None, grep: str | None) -> dict[str, Any]:
    """Where to begin reading. `attempt` counts back from the latest when it is 0 or less."""
    folders = {number_of(folder): folder for folder in attempts_of(name, process)}
    number = attempt if attempt > 0 else max(folders, default=0) + attempt
    if number not in folders:
        return {"kept": list(folders)}
    offset = 0
    if lines is not None:
        pattern = re.compile(grep or "")
        backward = logfile.lines_backward(folders[number])
        if lines == 0:
            offset = next((at + len(line) for at, line in backward), 0)
        for at, _ in itertools.islice((p for p in backward if pattern.search(p[1].decode(errors="replace"))), lines):
            offset = at
    return {"attempt": number, "offset": offset}


def read(name: str, cursors: dict[str, dict[str, int]], follow: bool) -> Iterator[dict[str, Any] | None]:
    """Whole lines, each batch with the cursor that follows it, so that a reader can resume exactly there."""
    while True:
        batches = [_next_batch(name, process, cursor, follow) for process, cursor in cursors.items()]
        yield from filter(None, batches)
        if not any(batches) and not follow:
            return
        if not any(batch and len(batch["data"]) > logfile.BLOCK // 2 for batch in batches) and follow:
            yield None
            time.sleep(0.05)


def _next_batch(name: str, process: str, cursor: dict[str, int], follow: bool) -> dict[str, Any] | None:
    folders = {number_of(folder): folder for folder in attempts_of(name, process)}
    later = [number for number in folders if number > cursor["attempt"]]
    folder = folders.get(cursor["attempt"], "")
    finished = not follow or bool(later) or os.path.exists(os.path.join(folder, "exit.json"))
    start, data = logfile.read(folder, cursor["offset"])
    whole = data[: data.rfind(b"\n") + 1] or (data if finished or len(data) == logfile.BLOCK else b"")
    if whole:
        gap = start - cursor["offset"]
        cursor["offset"] = start + len(whole)
        data = (b"[fleet: %d bytes rotated away]\n" % gap if gap else b"") + whole
    elif follow and later:
        cursor.update(attempt=later[0], offset=0)
        data = b"[fleet: attempt %d]\n" % later[0]
    else:
        return None
    return {"id": process, "data": data, "cursor": dict(cursor)}


def tail(name: str, process: str, lines: int) -> bytes:
    last = itertools.islice(logfile.lines_backward(latest(name, process).folder), lines)
    return b"".join(reversed([line[-4000:] for _, line in last]))


def whole(name: str, process: str) -> Iterator[bytes]:
    return logfile.blocks(latest(name, process).folder)


def cann_logs(name: str, process: str) -> list[str]:
    """The paths of CANN's own logs (plog) of the latest attempt."""
    attempt = latest(name, process)
    places.save_cann_logs(attempt)
    chosen = attempt.spec.get("settings", {}).get("env", {}).get(places.CANN_LOGS)
    paths = [path for top in filter(None, (attempt.path("cann"), chosen)) for path in _written_since(top, attempt)]
    return sorted(paths, key=lambda path: ("/debug/" not in path, path))[:CANN_LOG_FILES]


def _written_since(top: str, attempt: Attempt) -> Iterator[str]:
    for folder, _, files in os.walk(top):
        for path in (os.path.join(folder, file) for file in files if file.startswith("plog")):
            with contextlib.suppress(OSError):
                if os.path.getmtime(path) >= attempt.record.get("time", 0) - 1:
                    yield path


def file(path: str) -> Iterator[bytes]:
    with contextlib.suppress(OSError), open(path, "rb") as opened:
        yield from iter(lambda: opened.read(logfile.BLOCK), b"")
