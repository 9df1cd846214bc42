"""What long work in an inner helper needs: progress, commands and locks. See fleet/prepare/job.py."""

from __future__ import annotations

import contextlib
import fcntl
import shutil
import tempfile
from typing import TYPE_CHECKING, Iterator

from fleet.remote import shell
from fleet.remote.channel import inner

if TYPE_CHECKING:
    from fleet.remote.prepare.types import Note

_TAIL_BYTES = 20000


def tell(note: Note) -> None:
    inner.tell(note)


def run(argv: list[str], env: dict[str, str]) -> tuple[int, str]:
    """A command's status and the end of its output, all of which also goes to the log."""
    inner.clean_up_on_term()
    status, tail = 0, b""
    merged = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh", *argv]  # one pipe keeps the lines in order
    for item in filter(None, shell.lines(merged, env)):
        if "rc" in item:
            status = item["rc"]
        else:
            printed = item.get("out") or item["err"]
            tail = (tail + printed)[-_TAIL_BYTES:]
            tell({"log": printed})
    return status, tail.decode(errors="replace")


@contextlib.contextmanager
def locked(path: str, waiting: str) -> Iterator[bool]:
    """Yields whether the lock is held. The job goes on without it where the file system has none."""
    with open(path, "a") as file:
        held = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell({"stage": waiting})
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError:
            tell({"log": f"{path}: this file system has no locks".encode(errors="replace")})
            held = False
        yield held


def secret_folder() -> str:
    """A private folder that is deleted when the job ends, also if the controller hangs up."""
    folder = tempfile.mkdtemp(prefix="fleet-")
    inner.at_exit(lambda: shutil.rmtree(folder, ignore_errors=True))
    return folder
