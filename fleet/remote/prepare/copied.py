"""A model's folder that is copied from another, and fleet's mark in it."""

from __future__ import annotations

import contextlib
import errno
import os
from typing import TYPE_CHECKING, cast

from fleet.remote import store
from fleet.remote.transfer.folder import writing
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.prepare.types import CopiedFolder, CopyMark

MARK = ".fleet-copy.json"
_KEYS = ("source", "stamps", "version", "known", "put", "is_changing")


@work("looking at the weights in", hung="file", shows="path")
def inspect(path: str, names: list[str]) -> CopiedFolder:
    stamps = {}
    for name in names:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            found = os.stat(os.path.join(path, name))
            stamps[name] = (found.st_size, found.st_mtime_ns)
    record = store.read_record(os.path.join(path, MARK)) or {}
    mark = {key: record[key] for key in _KEYS} if all(key in record for key in _KEYS) else None
    return {"mark": cast("CopyMark | None", mark), "stamps": stamps}


@work("marking the weights in", hung="file", shows="path")
def note(path: str, mark: CopyMark, remove: list[str]) -> None:
    """A folder that may only be read gets no mark. It can still be compared."""
    for name in remove:
        if ".." not in name.split("/") and not os.path.isabs(name):  # anyone who shares the folder can edit the mark
            with writing(os.path.join(path, name)), contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(path, name))
    with writing(path):
        os.makedirs(path, exist_ok=True)
        try:
            store.write_record(os.path.join(path, MARK), dict(mark), mode=0o644)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
