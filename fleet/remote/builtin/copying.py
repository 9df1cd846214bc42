"""`copy` and `template`: all of a task's folders and files in one call."""

from __future__ import annotations

import contextlib
import os

from fleet.remote.builtin import attributes, files
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.builtin.types import Copying, FileResult, FileToPut, Wanted


@work("working on the task's files", limit=None, hung="file")
def put(dest: str, folders: list[str], folder_wanted: Wanted, items: list[FileToPut], how: Copying) -> list[FileResult]:
    """A result for each folder and then for each file, up to the first that fails.

    If a file comes without `data` and differs, its result has `send_to`: the controller replaces that file by a
    transfer, and calls again with `was_sent`.
    """
    results: list[FileResult] = []
    for folder in folders:
        path = os.path.join(dest, folder) if folder else dest
        results.append(files.ensure(path, folder_wanted, how["check"], how["diff"], state="directory"))
        if results[-1].get("failed"):
            return results
    for item in items:
        there = files.expand(dest) if item["folder"] is None else os.path.join(files.expand(dest), item["folder"], "")
        results.append(_put_file(there, item, how))
        if results[-1].get("failed"):
            break
    return results


def _put_file(dest: str, item: FileToPut, how: Copying) -> FileResult:
    name, checksum, data, check = item["name"], item["checksum"], item["data"], how["check"]
    if dest.endswith("/") or os.path.isdir(dest):
        if not name:
            return files.failure(f"{dest} is a folder, and content needs a file's name")
        if not check:
            os.makedirs(dest, exist_ok=True)
        dest = os.path.join(dest, name)
    if not (how["force"] or item["was_sent"]) and os.path.lexists(dest):
        return {"changed": False, "dest": dest}
    if files.state_of(dest) == "file" and _holds(dest, data, checksum):
        changed = attributes.apply(dest, item["wanted"], check) or item["was_sent"]
        return {**files.report(dest, changed, "dest"), "checksum": checksum}
    if item["was_sent"]:
        return files.failure(f"{name} changed while it was being copied")
    extra: FileResult = files.difference(dest, data) if how["diff"] else {}
    if not check:
        if not os.path.isdir(os.path.dirname(dest) or "."):
            return files.failure(f"the folder {os.path.dirname(dest)} does not exist")
        if data is None:
            return {**extra, **_make_ready(dest, item["wanted"], how["backup"]), "send_to": os.path.realpath(dest)}
        extra.update(files.replace(dest, data, item["wanted"], how["backup"]))
    return {**files.report(dest, True, "dest"), "checksum": checksum, **extra}


def _make_ready(path: str, wanted: Wanted, backup: bool) -> FileResult:
    """The new file will take the old one's owner and mode, so those are put right first. A link gives way to a file."""
    result: FileResult = {"backup_file": files.back_up(path)} if backup and os.path.isfile(path) else {}
    if os.path.islink(path) and not os.path.isdir(path):
        os.unlink(path)
    if os.path.isfile(path):
        with contextlib.suppress(PermissionError):  # another's file in our folder can still be replaced
            attributes.apply(path, wanted, check=False)
    return result


def _holds(path: str, data: bytes | None, checksum: str) -> bool:
    if data is None:
        return files.digest_of(path, "sha1") == checksum
    with open(path, "rb") as file:
        return file.read(len(data) + 1) == data
