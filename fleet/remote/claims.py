"""Who may change a deployment, and who holds which chips and ports. Both are flocks, so both die with their holder."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import stat
import time
from typing import Any

from . import store

_locks: dict[str, int] = {}


def is_held(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False


def lock(name: str, holder: dict[str, Any]) -> dict[str, Any] | None:
    """Take a deployment's lock for as long as this helper lives, or say who has it."""
    descriptor = os.open(os.path.join(store.user_dir(name), "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with open(descriptor, "rb") as file:
            try:
                other = dict(json.load(file))
            except (ValueError, TypeError):
                other = {}
        # Two names in one inventory can be the same machine.
        return None if other.get("run") == holder["run"] else {**other, "age": time.time() - other.get("time", 0)}
    _locks[name] = descriptor
    with contextlib.suppress(OSError):  # a full disk must not stop `down`
        os.write(descriptor, json.dumps({**holder, "time": time.time(), "format": store.FORMAT}).encode())
        os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR))
    return None


def unlock(name: str) -> None:
    if name in _locks:
        os.close(_locks.pop(name))


def held() -> list[dict[str, Any]]:
    """The claims of all users' running processes. Other users wrote some, so each field is checked."""
    folder = store.ledger_dir(create=False)
    claims = []
    for entry in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        path = os.path.join(folder, entry)
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            found = os.lstat(path)
            if not entry.endswith(".claim") or not stat.S_ISREG(found.st_mode) or not is_held(path):
                continue
            with open(path, "rb") as file:
                record = json.loads(file.read(65536))
            if record["boot"] == store.boot_id():
                claim: dict[str, Any] = {key: str(record[key]) for key in ("name", "owner", "process", "address")}
                claim.update({key: [int(n) for n in record[key]] for key in ("devices", "ports")})
                claims.append({**claim, "uid": found.st_uid, "age": time.time() - float(record["time"])})
    return claims


def of_others(name: str) -> list[dict[str, Any]]:
    return [claim for claim in held() if (claim["name"], claim["uid"]) != (name, os.getuid())]


def path_of(token: str) -> str:
    return os.path.join(store.ledger_dir(create=False), f"{token}.claim")


def take(token: str, wanted: dict[str, Any]) -> int | dict[str, Any]:
    """A descriptor that holds the claim, or the claim that is in the way."""
    ledger = os.open(store.ledger_dir(), os.O_RDONLY)
    try:
        _wait_for(ledger)
        for other in of_others(wanted["name"]):
            if any(set(other[key]) & set(wanted[key]) for key in ("devices", "ports")):
                return other
        record = {**wanted, "boot": store.boot_id(), "time": time.time()}
        store.write_record(path_of(token), record, 0o644)
        descriptor = os.open(path_of(token), os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor
    finally:
        os.close(ledger)


def _wait_for(ledger: int) -> None:
    deadline = time.monotonic() + 30
    while True:
        try:
            return fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another program has kept {store.ledger_dir()} locked for 30 s") from None
            time.sleep(0.01)
