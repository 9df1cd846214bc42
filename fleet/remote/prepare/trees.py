"""Keeps a folder equal to one on the controller. It runs in an inner helper."""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import TYPE_CHECKING, Iterator

from fleet.remote import store
from fleet.remote.prepare import staged
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.prepare.types import Files


@work("copying files", limit=None)
def sync(files: Files, folder: str) -> None:
    """Make a folder hold these files, copying only those that differ. What a build left there stays."""
    listing = os.path.join(os.path.dirname(folder), f".{os.path.basename(folder)}.json")
    before = (store.read_record(listing) or {}).get("files")
    if before is None:
        before = {}
        shutil.rmtree(folder, ignore_errors=True)
    else:
        os.unlink(listing)  # if we are cut off, the next run starts afresh
    for path in before:
        if files.get(path) != before[path]:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, path))
                os.removedirs(os.path.dirname(os.path.join(folder, path)))
    wanted = [path for path in files if not os.path.lexists(os.path.join(folder, path)) or path not in before]
    os.makedirs(folder, exist_ok=True)
    for path in wanted:
        _write(os.path.join(folder, path), files[path][0], staged.content(files[path][1]))
    store.write_record(listing, {"files": files}, mode=0o644)


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def replace_file(path: str, content: bytes) -> None:
    """Never writes through a link, which may lead out of the tree."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "wb") as file:
        file.write(content)


def copy_folders(folders: list[str], source: str, target: str) -> None:
    """A folder that the target already has stays as it is."""
    for folder in folders:
        if not os.path.lexists(os.path.join(target, folder)):
            shutil.copytree(os.path.join(source, folder), os.path.join(target, folder), symlinks=True)


def _write(path: str, mode: str, content: Iterator[bytes]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
    if mode == "link":
        os.symlink(os.fsdecode(b"".join(content)), path)
        return
    with open(path, "wb") as file:
        file.writelines(content)
    os.chmod(path, 0o755 if mode == "program" else 0o644)
