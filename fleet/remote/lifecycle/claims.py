"""The lock on a deployment, and the claims on chips and ports. Both are flocks, so both end with their holder."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from typing import TYPE_CHECKING, cast

from fleet.remote import ledger, store
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import Claim, ClaimRequest, LockHolder

COPY = ".copy.claim"  # the suffix of a claim's copy in the shared folder, where fleet 1.0 looks for claims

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


@work("using fleet's locks in /var/tmp")
def lock(name: str, holder: LockHolder) -> LockHolder | None:
    """Take a deployment's lock for as long as this helper lives, or say who has it."""
    descriptor = os.open(os.path.join(store.user_dir(name), "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with open(descriptor, "rb") as file:
            try:
                other = cast("LockHolder", dict(json.load(file)))
            except (ValueError, TypeError):
                other = {}
        if other.get("run") == holder["run"]:  # two names in one inventory can be the same machine
            return None
        return {**other, "age": time.time() - other.get("time", 0)}
    _locks[name] = descriptor
    with contextlib.suppress(OSError):  # a full disk must not stop `down`
        os.write(descriptor, json.dumps({**holder, "time": time.time(), "format": store.FORMAT}).encode())
        os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR))
    return None


@work("using fleet's locks in /var/tmp")
def unlock(name: str) -> None:
    _remove_lapsed_copies()
    if name in _locks:
        os.close(_locks.pop(name))


@work("using fleet's locks in /var/tmp")
def held() -> list[Claim]:
    """The claims of all users' running processes. Other users wrote some, so each field is checked."""
    claims: dict[tuple[int, int], Claim] = {}
    for folder in (*ledger.folders().values(), ledger.shared()):
        for path in ledger.files_in(folder, ".claim"):
            found = ledger.read(path) if not path.endswith(COPY) and is_held(path) else None
            if found is None or found[0].get("boot") != store.boot_id():
                continue
            record, seen = found
            with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
                claims[seen.st_dev, seen.st_ino] = {
                    "name": str(record["name"]),
                    "owner": str(record["owner"]),
                    "process": str(record["process"]),
                    "address": str(record["address"]),
                    "devices": [int(number) for number in record["devices"]],
                    "ports": [int(number) for number in record["ports"]],
                    "uid": seen.st_uid,
                    "age": max(0.0, time.time() - float(record["time"])),
                }
    return list(claims.values())


def of_others(name: str) -> list[Claim]:
    return [claim for claim in held() if (claim["name"], claim["uid"]) != (name, os.getuid())]


def path_of(token: str) -> str:
    """In this account's folder, unless fleet 1.0 took the claim."""
    folder, shared = ledger.folders().get(os.geteuid()), ledger.shared(f"{token}.claim")
    found = ledger.read(shared)
    if folder is None or (found and found[1].st_uid == os.geteuid()):
        return shared
    return os.path.join(folder, f"{token}.claim")


def take(token: str, wanted: ClaimRequest) -> int | Claim:
    """A descriptor that holds the claim, or the claim that is in the way."""
    with ledger.locked():
        for other in of_others(wanted["name"]):
            if set(other["devices"]) & set(wanted["devices"]) or set(other["ports"]) & set(wanted["ports"]):
                return other
        path = os.path.join(ledger.own_folder(), f"{token}.claim")
        store.write_record(path, {**wanted, "boot": store.boot_id(), "time": time.time()}, 0o644)
        descriptor = os.open(path, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with contextlib.suppress(OSError):  # a hard link shares the flock
            os.link(path, ledger.shared(token + COPY))
        return descriptor


@work("using fleet's locks in /var/tmp")
def hand_over(name: str, owner: str) -> None:
    """Put a deployment's claims under a new owner's name. Each is rewritten in place, since its flock must stay."""
    with ledger.locked():
        for folder in filter(None, (ledger.folders().get(os.geteuid()), ledger.shared())):
            for path in ledger.files_in(folder, ".claim"):
                found = ledger.read(path)
                if found and found[1].st_uid == os.geteuid() and found[0].get("name") == name:
                    record, seen = found
                    with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
                        file.write(json.dumps({**record, "owner": owner}).encode().ljust(seen.st_size))


def _remove_lapsed_copies() -> None:
    for path in ledger.files_in(ledger.shared(), COPY):
        with contextlib.suppress(OSError):
            if os.lstat(path).st_uid == os.geteuid() and not is_held(path):
                os.unlink(path)
