"""Where the accounts of a host tell each other what they hold.

Whoever owns a folder can remove all that is in it. So each account writes in a folder of its own, which the others can
only read. fleet 1.0 knows only one shared folder: what it wrote there is read, and it is given copies.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import stat
import tempfile
import time

from fleet.remote import store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

PREFIX = "fleet-claims-"
LOCK_SECONDS = 30
_UNTRUSTED = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # another account may have put a link or a pipe there


def folders() -> dict[int, str]:
    """Each account's folder, by uid. A folder's owner decides whose it is, since anyone can choose any name."""
    found: dict[int, str] = {}
    for path in sorted(glob.glob(os.path.join(glob.escape(_top()), PREFIX + "*"))):
        with contextlib.suppress(OSError):
            seen = os.lstat(path)
            if stat.S_ISDIR(seen.st_mode) and not seen.st_mode & 0o022:
                found.setdefault(seen.st_uid, path)
    return found


def own_folder() -> str:
    """Made on first use, under `locked`. Its name is random, so that no other account can take it first."""
    folder = folders().get(os.geteuid())
    if folder is None:
        folder = tempfile.mkdtemp(prefix=f"{PREFIX}{os.geteuid()}-", dir=_top())
        os.chmod(folder, 0o755)
    return folder


def shared(name: str = "") -> str:
    return os.path.join(store.ledger_dir(create=False), name)


def files_in(folder: str, suffix: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), "*" + suffix)))


def read(path: str) -> tuple[dict[str, Any], os.stat_result] | None:
    """A record that any account may have written, and its file's status. Links, pipes and rubbish give None."""
    try:
        with open(os.open(path, _UNTRUSTED), "rb") as file:
            seen = os.fstat(file.fileno())
            record = json.loads(file.read(2**20)) if stat.S_ISREG(seen.st_mode) else None
    except (OSError, ValueError, RecursionError):
        return None
    return (record, seen) if isinstance(record, dict) else None


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Hold this to decide on and write a claim or a request. The lock is on /var/tmp, which no account can replace."""
    os.makedirs(_top(), exist_ok=True)
    with contextlib.ExitStack() as held:
        _lock(_top(), os.open(_top(), os.O_RDONLY), held)
        for path, descriptor in _open_shared_locks():
            _lock(path, descriptor, held)
        yield


def _open_shared_locks() -> Iterator[tuple[str, int]]:
    """The two locks that fleet 1.0 takes. If the shared folder's owner has made them unusable, they are skipped."""
    with contextlib.suppress(OSError):
        path = store.ledger_dir()
        folder = os.open(path, _UNTRUSTED | os.O_DIRECTORY)
        yield path, folder
        if os.geteuid() == 0:  # from here on, no other account can remove what it did not write
            os.fchown(folder, 0, 0)
            os.fchmod(folder, 0o1777)
        path = shared("tuning.lock")
        try:
            lock = os.open(path, _UNTRUSTED | os.O_CREAT | os.O_EXCL)
            os.fchmod(lock, 0o644)
        except FileExistsError:
            lock = os.open(path, _UNTRUSTED)  # O_CREAT on another user's file is refused in a sticky folder
        yield path, lock


def _lock(path: str, descriptor: int, held: contextlib.ExitStack) -> None:
    held.callback(os.close, descriptor)
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another program has kept {path} locked for {LOCK_SECONDS} s") from None
            time.sleep(0.01)


def _top() -> str:
    return store.host_path("/var/tmp")
