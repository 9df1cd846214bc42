"""Files, folders and links, with Ansible's meaning. A function that changes one says what it would do.

Slow imports wait until they are needed, since every host pays for them on every run.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time

from fleet.remote.builtin import attributes
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal, Mapping

    from fleet.remote.builtin.types import FileResult, Stat, Wanted

DIFF_BYTES = 100_000


def expand(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def failure(message: str) -> FileResult:
    return {"failed": True, "msg": message}


@work("working on the task's files", limit=None, hung="file")
def describe(path: str, follow: bool = False, get_checksum: bool = True, checksum_algorithm: str = "sha1") -> Stat:
    path = expand(path)
    try:
        found = os.stat(path, follow_symlinks=follow)
    except (FileNotFoundError, NotADirectoryError):
        return {"exists": False}
    known = attributes.of(found)
    facts: Stat = {
        "exists": True,
        "path": path,
        "mode": known["mode"],
        "uid": found.st_uid,
        "gid": found.st_gid,
        "size": found.st_size,
        "inode": found.st_ino,
        "pw_name": known["owner"],
        "gr_name": known["group"],
        "atime": found.st_atime,
        "mtime": found.st_mtime,
        "ctime": found.st_ctime,
        "nlink": found.st_nlink,
        "dev": found.st_dev,
        "isdir": stat.S_ISDIR(found.st_mode),
        "isreg": stat.S_ISREG(found.st_mode),
        "islnk": stat.S_ISLNK(found.st_mode),
        "ischr": stat.S_ISCHR(found.st_mode),
        "isblk": stat.S_ISBLK(found.st_mode),
        "isfifo": stat.S_ISFIFO(found.st_mode),
        "issock": stat.S_ISSOCK(found.st_mode),
        "readable": os.access(path, os.R_OK),
        "writeable": os.access(path, os.W_OK),
        "executable": os.access(path, os.X_OK),
    }
    if facts["islnk"]:
        facts["lnk_source"], facts["lnk_target"] = os.path.realpath(path), os.readlink(path)
    if get_checksum and facts["isreg"] and facts["readable"]:
        facts["checksum"] = digest_of(path, checksum_algorithm)
    return facts


@work("reading the task's file", limit="slow", hung="file")
def read(path: str, offset: int, count: int) -> bytes:
    with open(expand(path), "rb") as file:
        file.seek(offset)
        return file.read(count)


@work("working on the task's files", limit=None, hung="file")
def ensure(
    path: str,
    wanted: Wanted,
    check: bool,
    diff: bool,
    state: str = "",
    src: str = "",
    force: bool = False,
    recurse: bool = False,
) -> FileResult:
    """The `file` task."""
    path = expand(path)
    if not path:
        return failure("path is empty")
    was = state_of(path)
    before = _summary(path) if diff else ""
    there = state_of(os.path.realpath(path)) if was == "link" else was
    state = state or ("directory" if there == "directory" or recurse else "file")
    if state == "absent":
        changed = was != "absent"
        if changed and not check:
            _remove(path)
    elif state == "link":
        changed = _link(expand(src), path, force, check)
    elif state == "touch":
        changed = True
        if not check:
            if there == "absent":
                open(path, "ab").close()
            os.utime(path)
    elif state == "directory" and there == "absent":
        changed = True
        if not check:
            _make_folders(os.path.realpath(path), wanted)
    elif there == state:
        changed = False
    else:
        what = "absent" if there == "absent" else f"a {there}"
        return {**failure(f"{path} is {what}, not a {state}"), "path": path}
    if state != "absent" and os.path.exists(path):
        below = _inside(path) if recurse else []
        for name in [*below, path]:
            changed |= attributes.apply(name, wanted, check)
    result = report(path, changed, "dest" if state in ("link", "touch") else "path")
    if diff and changed:
        planned = {"state": state, **{key: value for key, value in wanted.items() if value is not None}}
        result["before"] = before
        result["after"] = _listing(planned) if check else _summary(path)
    return result


def replace(path: str, data: bytes, wanted: Wanted, backup: bool = False, source: str = "") -> FileResult:
    """Swap a file whole, for `data` or else for a copy of `source`.

    It keeps its owner and mode unless others are wanted, and is private until then.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file, so it is not replaced")
    staged = _beside(path)
    result: FileResult = {}
    try:
        with open(staged, "wb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600)) as file:
            file.write(data)
        if source and not data:
            import shutil

            shutil.copyfile(source, staged)
        if os.path.exists(path):
            old = os.stat(path)
            with contextlib.suppress(PermissionError):
                os.chown(staged, old.st_uid, old.st_gid)
            os.chmod(staged, stat.S_IMODE(old.st_mode))
            if backup:
                result["backup_file"] = back_up(path)
        else:
            os.chmod(staged, 0o666 & ~attributes.umask())
        attributes.apply(staged, wanted, check=False)
        os.replace(staged, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        if os.path.lexists(staged):
            os.unlink(staged)
    return result


def back_up(path: str) -> str:
    import shutil

    return str(shutil.copy2(path, f"{path}.{os.getpid()}.{time.strftime('%Y-%m-%d@%H:%M:%S')}~"))


def difference(path: str, after: bytes | None) -> FileResult:
    before = read(path, 0, DIFF_BYTES + 1) if os.path.isfile(path) else b""
    if after is None or b"\0" in before + after or max(len(before), len(after)) > DIFF_BYTES:
        return {"diff": f"{path}: binary, or too large to show"}
    return {"before": before.decode(errors="replace"), "after": after.decode(errors="replace")}


def report(path: str, changed: bool, key: Literal["path", "dest"]) -> FileResult:
    result: FileResult = {"changed": changed}
    result[key] = path
    result["state"] = state_of(path)
    if os.path.lexists(path):
        return {**result, **attributes.of(os.lstat(path))}
    return result


def _remove(path: str) -> None:
    if state_of(path) == "directory":
        import shutil

        shutil.rmtree(path)
    else:
        os.unlink(path)


def _link(src: str, path: str, force: bool, check: bool) -> bool:
    was = state_of(path)
    if not src:
        raise ValueError("a link needs src")
    if not (force or check or os.path.exists(os.path.join(os.path.dirname(path), src))):
        raise ValueError(f"{src} does not exist; force: true links to it anyway")
    if was == "link" and os.readlink(path) == src:
        return False
    if was in ("file", "directory") and not force:
        raise ValueError(f"{path} is a {was}; force: true replaces it with a link")
    if not check:
        if was == "directory":
            os.rmdir(path)
        staged = _beside(path)
        os.symlink(src, staged)
        os.replace(staged, path)
    return True


def _make_folders(path: str, wanted: Wanted) -> None:
    if not os.path.isdir(os.path.dirname(path)):
        _make_folders(os.path.dirname(path), wanted)
    os.makedirs(path, exist_ok=True)  # hosts that share a file system race here
    attributes.apply(path, wanted, check=False)


def _inside(path: str) -> list[str]:
    """All that is below a folder but links, whose targets may be someone else's."""
    found = (os.path.join(folder, name) for folder, folders, names in os.walk(path) for name in folders + names)
    return [name for name in found if not os.path.islink(name)]


def state_of(path: str) -> str:
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return "absent"
    if stat.S_ISLNK(mode):
        return "link"
    return "directory" if stat.S_ISDIR(mode) else "file"


def _summary(path: str) -> str:
    return _listing(report(path, False, "path"))


def _listing(facts: Mapping[str, object]) -> str:
    shown = {**facts, "mode": f"0{facts['mode']:03o}"} if isinstance(facts.get("mode"), int) else facts
    return "".join(f"{key}: {shown[key]}\n" for key in ("state", "mode", "owner", "group") if key in shown)


def digest_of(path: str, algorithm: str) -> str:
    import hashlib

    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return digest.hexdigest()


def _beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".fleet-{os.urandom(8).hex()}")
