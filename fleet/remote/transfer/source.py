"""The files that a transfer reads."""

from __future__ import annotations

import errno
import fnmatch
import os
import re
import stat

from fleet.remote.channel.calls import Problem
from fleet.remote.transfer.chunks import CHUNK, STREAMS, Supplier, digest_of, length_of
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence

    from fleet.remote.transfer.types import FileEntry, Listing

MAX_FILES = 200_000
OWN_PREFIX = ".fleet-"
_OF_A_TRANSFER = re.compile(r"\.fleet-([0-9a-f]{32}\.part|[0-9a-f]{16}-[0-9a-f]{16}-\d+)")  # partial files and marks


@work("listing the files in", limit="slow", hung="file", shows="path")
def scan(path: str, exclude: Sequence[str] = (), hidden: bool = True, linked_folders: bool = False) -> Listing | None:
    """A file, or all that is below a folder. None if there is no such thing. A link to a file stands for the file."""
    path = locate(path)[0]
    try:
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            listing: Listing = {"folder": path, "is_folder": True, "files": [], "folders": [], "skipped": {}}
            _Walk(listing, exclude, hidden, linked_folders).add_folder("", [(found.st_dev, found.st_ino)])
            return listing
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR) and error.filename == path:
            return None
        raise unreadable(error.filename or path, error) from None
    if not stat.S_ISREG(found.st_mode):
        raise Problem(f"{path} is neither a file nor a folder", "Check the path.")
    folder, name = os.path.split(path)
    return {"folder": folder, "is_folder": False, "files": [entry_of(name, found)], "folders": [], "skipped": {}}


@work("looking at", hung="file", shows="path")
def locate(path: str) -> tuple[str, bool]:
    """Its absolute path, and whether it is a folder."""
    path = os.path.abspath(os.path.expanduser(path))
    return path, os.path.isdir(path)


def entry_of(name: str, found: os.stat_result) -> FileEntry:
    return {"name": name, "size": found.st_size, "mtime": found.st_mtime_ns, "mode": found.st_mode & 0o777}


def has_stamp(entry: FileEntry, size: int, mtime: int) -> bool:
    """Whether a copy has its source's size and time. Some file systems keep only a part of the time's digits."""
    kept = [entry["mtime"] // unit * unit for unit in (1, 100, 1000, 10**9)]
    return size == entry["size"] and mtime in kept


def unreadable(path: str, error: OSError) -> Problem:
    return Problem(f"cannot read {path}: {(error.strerror or str(error)).lower()}", "Check the path and its rights.")


class _Walk:
    def __init__(self, listing: Listing, exclude: Sequence[str], hidden: bool, linked_folders: bool) -> None:
        self.listing, self.exclude, self.hidden, self.linked_folders = listing, exclude, hidden, linked_folders

    def add_folder(self, prefix: str, above: list[tuple[int, int]]) -> None:
        for base in sorted(os.listdir(os.path.join(self.listing["folder"], prefix))):
            name = prefix + base
            if _OF_A_TRANSFER.fullmatch(base) or (base.startswith(".") and not self.hidden):
                continue
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in self.exclude):
                self._add(name, above)

    def _add(self, name: str, above: list[tuple[int, int]]) -> None:
        listing, path = self.listing, os.path.join(self.listing["folder"], name)
        if len(listing["files"]) + len(listing["folders"]) >= MAX_FILES:
            raise Problem(f"{listing['folder']} has more than {MAX_FILES:,} files", "Copy it in parts, or pack it.")
        try:
            found = os.stat(path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP):
                raise
            listing["skipped"][name] = "a link that leads nowhere" if os.path.islink(path) else "gone"
            return
        if stat.S_ISREG(found.st_mode):
            listing["files"].append(entry_of(name, found))
        elif not stat.S_ISDIR(found.st_mode):
            listing["skipped"][name] = "not a regular file"
        elif (found.st_dev, found.st_ino) in above:
            listing["skipped"][name] = "a link to a folder above it"
        elif os.path.islink(path) and not self.linked_folders:
            listing["skipped"][name] = "a link to a folder"
        else:
            listing["folders"].append(name)
            self.add_folder(f"{name}/", [*above, (found.st_dev, found.st_ino)])


class Files(Supplier):
    """Unless they must be `steady`, files may grow meanwhile, as logs do. They are sent at the size that was listed."""

    def __init__(self, paths: list[str], entries: list[FileEntry], steady: bool) -> None:
        self._paths, self._entries, self._steady = paths, entries, steady

    def read(self, asker: str, file: int, chunk: int, wait: float) -> tuple[bytes, bytes]:
        data = read_chunk(self._paths[file], self._entries[file], chunk, self._steady)
        return digest_of(data), data


def read_chunk(path: str, entry: FileEntry, chunk: int, steady: bool) -> bytes:
    length = length_of(chunk, entry["size"])
    try:
        with open(path, "rb") as file:
            if length == CHUNK and hasattr(os, "posix_fadvise"):  # a file that is opened anew gets no read-ahead
                os.posix_fadvise(file.fileno(), (chunk + 2 * STREAMS) * CHUNK, CHUNK, os.POSIX_FADV_WILLNEED)
            file.seek(chunk * CHUNK)
            data = file.read(length)
            found = os.fstat(file.fileno())
    except OSError as error:
        raise unreadable(path, error) from None
    if len(data) != length or (steady and not has_stamp(entry, found.st_size, found.st_mtime_ns)):
        raise Problem(f"{path} changed while it was being sent", "Run it again when nothing writes to it.")
    return data
