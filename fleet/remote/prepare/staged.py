"""The files of the controller's trees, under their hashes: /var/tmp/fleet-UID/.trees/NAME/HASH."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time

from fleet.remote import store
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from fleet.remote.prepare.types import Staged

FOLDER = "FLEET_STAGED"  # the variable that tells a job where they are
_KEPT_SECONDS = 3600  # `plan` takes no lock, so another command may be about to read what we do not want


@work("looking at the files that it has")
def keep_only(name: str, hashes: list[str]) -> Staged:
    folder = store.user_dir(".trees", name)
    os.chmod(folder, 0o755)  # for an image's own user. On the host, the folders above keep it private
    held, now = set(os.listdir(folder)), time.time()
    listing = f"{folder}.json"
    wanted_at = (store.read_record(listing) or {}).get("wanted_at", {})
    wanted_at = {digest: wanted_at.get(digest, now) for digest in held}
    wanted_at.update(dict.fromkeys(hashes, now))
    for digest in [digest for digest, when in wanted_at.items() if now - when > _KEPT_SECONDS]:
        del wanted_at[digest]
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, digest))
    store.write_record(listing, {"wanted_at": wanted_at})
    # An interrupted run has not checked what it brought.
    sound = held.difference(drop_spoiled(folder, [digest for digest in hashes if digest in held]))
    return {"folder": folder, "lacking": [digest for digest in hashes if digest not in sound]}


@work("checking the files that it received", limit="slow")
def drop_spoiled(folder: str, hashes: list[str]) -> list[str]:
    """Remove and return those that do not match their names: they were edited while they were being sent."""
    spoiled = []
    for name in hashes:
        digest = hashlib.sha256()
        for chunk in _chunks(os.path.join(folder, name)):
            digest.update(chunk)
        if not digest.hexdigest().startswith(name):
            os.unlink(os.path.join(folder, name))
            spoiled.append(name)
        else:
            os.chmod(os.path.join(folder, name), 0o644)  # whatever the login's umask, an image's own user reads it
    return spoiled


def content(digest: str) -> Iterator[bytes]:
    """In a job."""
    return _chunks(os.path.join(os.environ[FOLDER], digest))


def _chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(2**20), b"")
