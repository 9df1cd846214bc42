"""Folders on the controller as lists of hashed files, so that only what differs is sent, built or restarted."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fleet import assets
from fleet.errors import BadInput
from fleet.remote import store

CHUNK = 2**20


@dataclass(frozen=True)
class Tree:
    root: Path
    files: dict[str, tuple[str, str]]  # by path: its mode ("file", "program" or "link") and its hash

    def read(self, path: str) -> bytes:
        return b"".join(_content(self.root / path))


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def cache_path(kind: str, *key: object) -> Path:
    folder = assets.home() / "cache" / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder / key_of(*key)


def walk(root: Path, skip: Callable[[str], bool]) -> Iterator[str]:
    """Files and links below a folder. `skip` sees folders too."""
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(root / folder))
        except OSError as error:
            raise _unreadable(root / folder, error) from None
        for entry in entries:
            if skip(folder + entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{folder}{entry.name}/")
            else:
                yield folder + entry.name


def read_tree(root: Path, paths: Iterable[str]) -> Tree:
    """Hash these files. One whose size and times are as last seen is not read again."""
    paths = sorted(paths)
    cache = str(cache_path("trees", str(root), paths if len(paths) == 1 else None))
    known = (store.read_record(cache) or {}).get("files", {})
    files, seen = {}, {}
    for path in paths:
        try:
            found = os.lstat(os.path.join(root, path))
        except (FileNotFoundError, NotADirectoryError):
            continue  # deleted, and not yet committed
        if not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
            continue
        stamp = [found.st_size, found.st_mtime_ns, found.st_ctime_ns]
        digest = known[path][1] if known.get(path, [None])[0] == stamp else _hash(root / path)
        files[path] = (_mode(found.st_mode), digest)
        if found.st_ctime < time.time() - 2:  # a second edit within one tick of the clock would go unseen
            seen[path] = [stamp, digest]
    if seen != known:
        with contextlib.suppress(OSError):
            store.write_record(cache, {"files": seen})
    return Tree(root, files)


def _mode(bits: int) -> str:
    if stat.S_ISLNK(bits):
        return "link"
    return "program" if bits & stat.S_IXUSR else "file"


def _hash(path: Path) -> str:
    digest = hashlib.sha256()
    for chunk in _content(path):
        digest.update(chunk)
    return digest.hexdigest()[:24]


def _content(path: Path) -> Iterator[bytes]:
    try:
        if path.is_symlink():
            yield os.fsencode(os.readlink(path))
            return
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> BadInput:
    return BadInput(f"{path}: {(error.strerror or 'cannot be read').lower()}", fix="Check the path in the inventory.")
