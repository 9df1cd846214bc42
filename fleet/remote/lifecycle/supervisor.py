"""Looks after one attempt: keeps its log, records how it ended, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from fleet.remote import store
from fleet.remote.lifecycle import procs
from fleet.remote.logs import logfile

if TYPE_CHECKING:
    from typing import TypedDict

    class SharedCommands(TypedDict):
        """How to create and remove a container that ranks share."""

        locks: str
        create: list[str]
        remove: list[str]


ORPHAN_GRACE = 3
FRESHEN_SECONDS = 3600
CREATE_SECONDS = 600


class SharedContainer:
    """The first rank to start creates the container, and the last to end removes it.

    Each rank's supervisor holds a shared flock meanwhile, so one that is killed stops counting by itself.
    """

    def __init__(self, locks: str) -> None:
        self._turn = os.open(f"{locks}.turn", os.O_RDWR | os.O_CREAT, 0o600)
        self._users = os.open(f"{locks}.users", os.O_RDWR | os.O_CREAT, 0o600)

    def join(self, create: Callable[[], None]) -> None:
        with self._in_turn():
            if self._unused():
                create()
            fcntl.flock(self._users, fcntl.LOCK_SH)

    def leave(self, remove: Callable[[], None]) -> None:
        try:
            with self._in_turn():
                fcntl.flock(self._users, fcntl.LOCK_UN)
                if self._unused():
                    remove()
        finally:
            os.close(self._users)
            os.close(self._turn)

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def _unused(self) -> bool:
        try:
            fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._users, fcntl.LOCK_UN)
        return True


def main() -> None:
    folder = sys.argv[1]
    job = json.load(sys.stdin)
    token, secret = os.environ[procs.KEEPER], job["secret"].encode()
    log = logfile.Writer(folder, secret)
    status = 127
    shared = None
    try:
        if job["shared"]:
            shared = SharedContainer(job["shared"]["locks"])
            shared.join(lambda: create_container(job["shared"]))
        argv = [word.encode() for word in job["argv"]]
        stdin = job["stdin"].encode() + secret + b"\n"
        child = procs.spawn_kept(argv, token, stdin, capture=True)
    except subprocess.CalledProcessError as error:
        log.write(error.stderr)
        status = error.returncode
    except subprocess.TimeoutExpired:
        log.write(f"fleet: Docker did not start the container within {CREATE_SECONDS} s\n".encode())
    except OSError as error:
        log.write(f"fleet: cannot start {job['argv'][0]}: {error}\n".encode())
    else:
        threading.Thread(target=keep_fresh, args=(folder, job["claim"]), daemon=True).start()
        status = copy_output(child, log)
    log.flush()
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(folder, "reserve"))  # room for the record on a full disk
    with contextlib.suppress(OSError):
        store.write_record(os.path.join(folder, "exit.json"), {"status": status, "time": time.time()})
    procs.stop(token, ORPHAN_GRACE)
    for argv in job["afterwards"]:
        try_to_run(argv)
    if shared:
        shared.leave(lambda: try_to_run(job["shared"]["remove"]))
    with contextlib.suppress(OSError):
        os.unlink(job["claim"])
    os._exit(0)


def try_to_run(argv: list[str]) -> None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        subprocess.run(argv, timeout=60)


def create_container(commands: SharedCommands) -> None:
    try_to_run(commands["remove"])  # supervisors that were killed may have left one of this name
    subprocess.run(commands["create"], capture_output=True, check=True, timeout=CREATE_SECONDS)


def copy_output(child: subprocess.Popen[bytes], log: logfile.Writer) -> int:
    """Copy until the child ends. We cannot wait for the end of the pipe, since orphans may hold it open."""
    assert child.stdout
    output = child.stdout.fileno()
    writing = threading.Lock()

    def copy_some() -> bool:
        with writing:
            if not select.select([output], [], [], 0)[0]:
                return True
            data = os.read(output, 1 << 20)
            log.write(data)
            return bool(data)

    def copy() -> None:
        while select.select([output], [], []) and copy_some():
            pass

    threading.Thread(target=copy, daemon=True).start()
    status = procs.reap_until(child)
    copy_some()  # its last words must be in the log before its end is on record
    return status


def keep_fresh(folder: str, claim: str) -> None:
    """Systems remove what has lain untouched in /var/tmp for some weeks."""
    deployment = os.path.dirname(os.path.dirname(folder))
    tops = [deployment, os.path.dirname(claim), os.path.join(os.path.dirname(deployment), ".installs")]
    while True:
        time.sleep(FRESHEN_SECONDS)
        paths = [os.path.join(at, name) for top in tops for at, dirs, files in os.walk(top) for name in dirs + files]
        for path in tops + paths:
            with contextlib.suppress(OSError):
                os.utime(path, follow_symlinks=False)
