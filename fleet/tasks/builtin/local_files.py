"""The controller's files that a `copy` sends. The hosts that run the task together hash and send them once."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from fleet.errors import Failed
from fleet.events import Listener
from fleet.remote.builtin.files import digest_of
from fleet.remote.transfer.types import FileEntry, Listing
from fleet.transfer import CONTROLLER, Transfer, files_from, list_files


class LocalFiles:
    def __init__(self, path: Path, listing: Listing, hosts: int, emit: Listener) -> None:
        self.entries, self.folders, self.is_folder = listing["files"], listing["folders"], listing["is_folder"]
        self.began = time.time_ns()  # the time that the copies get, as they are new
        self.users = 0
        self.resources = contextlib.ExitStack()
        self._name, self._folder, self._hosts, self._emit = path.name, listing["folder"], hosts, emit
        self._checksums: list[str] | None = None
        self._transfer: Transfer | None = None
        self._lock = threading.Lock()

    def path_of(self, entry: FileEntry) -> Path:
        return Path(self._folder, entry["name"])

    def checksums(self) -> list[str]:
        with self._lock:
            if self._checksums is None:
                self._checksums = [digest_of(str(self.path_of(entry)), "sha1") for entry in self.entries]
            return self._checksums

    def transfer(self) -> Transfer:
        with self._lock:
            if self._transfer is None:
                source = files_from(CONTROLLER, self._folder, self.entries)
                self._transfer = self.resources.enter_context(Transfer(source, self._name, self._emit, self._hosts))
            return self._transfer


_in_use: dict[tuple[Path, str, Listener], LocalFiles] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def sharing(path: Path, hosts: int, emit: Listener) -> Iterator[LocalFiles]:
    """The last host to leave ends the transfer, so that each can supply the next for as long as that takes."""
    listing = list_files(CONTROLLER, str(path), linked_folders=True)
    if listing is None:
        raise Failed(f"{path} on the controller has gone")
    for name, why in listing["skipped"].items():
        raise Failed(f"{path / name} on the controller is {why}", fix="Mend it, or remove it.")
    key = (path, str(listing), emit)
    with _lock:
        local = _in_use.setdefault(key, LocalFiles(path, listing, hosts, emit))
        local.users += 1
    try:
        yield local
    finally:
        with _lock:
            local.users -= 1
            is_last = not local.users and _in_use.pop(key)
        if is_last:
            local.resources.close()
