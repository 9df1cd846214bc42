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


@work("working on the task's files", limit=None, hung="file")
def put_from_here(src: str, dest: str, wanted: Wanted, folder_wanted: Wanted, how: Copying) -> list[FileResult]:
    """`remote_src`. As with `put`, a single file has a single result."""
    src, dest = files.expand(src), files.expand(dest)
    if not os.path.exists(src):
        return [files.failure(f"Source {src} not found")]
    if not os.path.isdir(src):
        return [_put_local(src, dest, wanted, how)]
    top = dest if src.endswith("/") else os.path.join(dest, os.path.basename(src))
    results: list[FileResult] = [{"changed": False}]
    for folder, names in [(folder, names) for folder, _, names in os.walk(src, followlinks=True)]:
        there = top if folder == src else os.path.join(top, os.path.relpath(folder, src))
        results.append(files.ensure(there, folder_wanted, how["check"], how["diff"], state="directory"))
        results += [_put_local(os.path.join(folder, name), f"{there}/", wanted, how) for name in sorted(names)]
    return results


def _put_local(path: str, dest: str, wanted: Wanted, how: Copying) -> FileResult:
    if not os.path.isfile(path):
        return files.failure(f"{path} is not a regular file")
    if wanted["mode"] == "preserve":
        wanted = {**wanted, "mode": os.stat(path).st_mode & 0o7777}
    checksum = files.digest_of(path, "sha1")
    data = files.read(path, 0, files.DIFF_BYTES) if 0 < os.path.getsize(path) < files.DIFF_BYTES else None
    name = os.path.basename(path)
    item: FileToPut = {
        "folder": None,
        "name": name,
        "checksum": checksum,
        "wanted": wanted,
        "data": data,
        "was_sent": False,
    }
    return _put_file(dest, item, how, source=path)


def _put_file(dest: str, item: FileToPut, how: Copying, source: str = "") -> FileResult:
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
        if data is None and not source:
            return {**extra, **_make_ready(dest, item["wanted"], how["backup"]), "send_to": os.path.realpath(dest)}
        extra.update(files.replace(dest, data or b"", item["wanted"], how["backup"], source))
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
