"""The watcher's memory and heartbeat, in NAME/.watch/. `status` reads it, so this file imports little."""

from __future__ import annotations

import json
import os
import time
from typing import TYPE_CHECKING, cast

from fleet.remote import store
from fleet.remote.lifecycle import claims
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import LockHolder
    from fleet.remote.watch.types import LastCommand, Memory, StoredMemory


def folder_of(name: str) -> str:
    """Also the name of the lock that lets one watcher at a time do a round."""
    return f"{name}/.watch"


@work("using fleet's records in /var/tmp")
def read(name: str) -> StoredMemory:
    folder = store.user_dir(folder_of(name), create=False)
    stored = store.read_record(os.path.join(folder, "memory.json")) or {}
    if stored.get("boot") == store.boot_id():  # this clock is never set
        age = time.monotonic() - stored.get("monotonic", 0)
    else:
        age = time.time() - stored.get("time", 0)
    in_round = claims.is_held(os.path.join(folder, "lock"))
    return {"memory": stored.get("memory"), "age": max(0.0, age), "in_round": in_round}


@work("using fleet's records in /var/tmp")
def write(name: str, memory: Memory) -> None:
    stamped = {"memory": memory, "boot": store.boot_id(), "monotonic": time.monotonic(), "time": time.time()}
    store.write_record(os.path.join(store.user_dir(folder_of(name)), "memory.json"), stamped)


@work("using fleet's locks in /var/tmp")
def last_command(name: str) -> LastCommand:
    """A lock's file names its holder, and goes on doing so once it is free."""
    path = store.user_dir(name, "lock", create=False)
    try:
        with open(path, "rb") as file:
            holder = cast("LockHolder", dict(json.load(file)))
    except (OSError, ValueError, TypeError):
        holder = {}
    return {"holder": holder, "running": claims.is_held(path)}
