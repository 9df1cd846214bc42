"""Runs one function in an engine's own interpreter, which may be in a container, for as long as the controller lives.

Standard input carries empty lines as heartbeats, and files on request. Standard output carries the log, and
messages as lines of JSON behind a mark. tasks/job.py is the other end.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from typing import Any, Iterator

from fleet.remote.channel import boot

MARK = "@fleet-job "
SILENCE_SECONDS = 25

_chunks: queue.Queue[bytes] = queue.Queue(maxsize=16)
_children: set[int] = set()
_secret_folders: set[str] = set()
_heard = time.monotonic()


class Problem(Exception):
    """Ends the job with a message for the user."""

    def __init__(self, message: str, fix: str = "", refused: bool = False) -> None:
        super().__init__(message)
        self.fix, self.refused = fix, refused


def main(function: str, sources: dict[str, str], arguments: dict[str, Any], env: dict[str, str]) -> None:
    boot.SOURCES.update(sources)
    os.environ.update(env)
    os.dup2(1, 2)
    os.chdir("/")  # a vllm/ folder in the working directory would be imported in place of the package
    signal.signal(signal.SIGTERM, lambda *_: _end())
    threading.Thread(target=_listen, daemon=True).start()
    threading.Thread(target=_watch, daemon=True).start()
    try:
        tell(result=boot.find(function)(**arguments))
    except Problem as problem:
        tell(error=str(problem), fix=problem.fix, refused=problem.refused)
    except Exception as error:
        tell(crash=f"{type(error).__name__}: {error}")
    # The controller may still commit this container, and hangs up when it has.
    while True:
        _chunks.get()


def tell(**message: Any) -> None:
    _print("\n" + MARK + json.dumps(message) + "\n")


def _print(text: str) -> None:
    try:
        sys.stdout.buffer.write(text.encode("utf-8", "replace"))
        sys.stdout.buffer.flush()
    except OSError:
        _end()


def file_chunks() -> Iterator[bytes]:
    """The next of the files that were asked for."""
    return map(zlib.decompress, iter(_chunks.get, b""))


def run(argv: list[str], env: dict[str, str]) -> tuple[int, str]:
    """A command's status and the end of its output, all of which also goes to the log."""
    with subprocess.Popen(
        argv,
        env={**os.environ, **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        encoding="utf-8",
        errors="replace",
    ) as child:
        _children.add(child.pid)
        tail = ""
        for line in child.stdout or ():
            tail = (tail + line)[-20000:]
            _print(line)
    _children.discard(child.pid)
    return child.returncode, tail


@contextlib.contextmanager
def locked(path: str, waiting: str) -> Iterator[bool]:
    """Yields whether the lock is held. The job goes on without it where the file system has none."""
    with open(path, "a") as file:
        held = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell(stage=waiting)
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError:
            _print(f"{path}: this file system has no locks\n")
            held = False
        yield held


def secret_folder() -> str:
    """A private folder that is deleted when the job ends, also if the controller hangs up."""
    folder = tempfile.mkdtemp(prefix="fleet-")
    _secret_folders.add(folder)
    return folder


def _listen() -> None:
    global _heard
    for line in sys.stdin.buffer:
        _heard = time.monotonic()
        if line.strip():
            _chunks.put(sys.stdin.buffer.read(int(line)))
    _end()


def _watch() -> None:
    # Counted in ticks: time spent paused, as during `docker commit`, is not silence.
    quiet, last = 0, _heard
    while quiet < SILENCE_SECONDS:
        time.sleep(1)
        quiet, last = quiet + 1 if last == _heard else 0, _heard
    _end()


def _end() -> None:
    for pid in list(_children):
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for folder in list(_secret_folders):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
