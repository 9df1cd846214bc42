"""Files, folders and links, with Ansible's meaning. A function that changes one says what it would do.

Slow imports wait until they are needed, since every host pays for them on every run.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time

from fleet.remote.builtin import attributes
from fleet.remote.channel import helper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DIFF_BYTES = 100_000


def expand(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def failure(message: str, **more: Any) -> dict[str, Any]:
    return {"failed": True, "msg": message, **more}


def describe(
    path: str, follow: bool = False, get_checksum: bool = True, checksum_algorithm: str = "sha1"
) -> dict[str, Any]:
    path = expand(path)
    try:
        found = os.stat(path, follow_symlinks=follow)
    except (FileNotFoundError, NotADirectoryError):
        return {"exists": False}
    facts = {"exists": True, "path": path, **attributes.of(found), "inode": found.st_ino}
    facts.update(pw_name=facts.pop("owner"), gr_name=facts.pop("group"))
    facts.update({key: getattr(found, f"st_{key}") for key in ("atime", "mtime", "ctime", "nlink", "dev")})
    for kind in ("dir", "reg", "lnk", "chr", "blk", "fifo", "sock"):
        facts[f"is{kind}"] = getattr(stat, f"S_IS{kind.upper()}")(found.st_mode)
    for word, right in (("readable", os.R_OK), ("writeable", os.W_OK), ("executable", os.X_OK)):
        facts[word] = os.access(path, right)
    if facts["islnk"]:
        facts.update(lnk_source=os.path.realpath(path), lnk_target=os.readlink(path))
    if get_checksum and facts["isreg"] and facts["readable"]:
        facts["checksum"] = _digest(path, checksum_algorithm)
    return facts


def read(path: str, offset: int, count: int) -> bytes:
    with open(expand(path), "rb") as file:
        file.seek(offset)
        return file.read(count)


def append(path: str, data: bytes) -> None:
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600)) as file:
        file.write(data)


def ensure(
    path: str,
    wanted: dict[str, Any],
    check: bool,
    diff: bool,
    state: str = "",
    src: str = "",
    force: bool = False,
    recurse: bool = False,
) -> dict[str, Any]:
    """The `file` task."""
    path = expand(path)
    if not path:
        return failure("path is empty")
    was, before = _state(path), _summary(path) if diff else ""
    there = _state(os.path.realpath(path)) if was == "link" else was
    state = state or ("directory" if there == "directory" or recurse else "file")
    if state == "absent":
        changed = was != "absent"
        if changed and not check:
            import shutil

            (shutil.rmtree if was == "directory" else os.unlink)(path)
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
        return failure(f"{path} is {there if there == 'absent' else 'a ' + there}, not a {state}", path=path)
    if state != "absent" and os.path.exists(path):
        for name in [*(_inside(path) if recurse else ()), path]:
            changed |= attributes.apply(name, wanted, check)
    result = report(path, changed, "dest" if state in ("link", "touch") else "path")
    if diff and changed:
        planned = {"state": state, **{key: value for key, value in wanted.items() if value is not None}}
        result.update(before=before, after=_listing(planned) if check else _summary(path))
    return result


def put(
    dest: str,
    name: str,
    checksum: str,
    wanted: dict[str, Any],
    check: bool,
    diff: bool,
    data: bytes | None = None,
    staged: str = "",
    force: bool = True,
    backup: bool = False,
) -> dict[str, Any]:
    """`copy` and `template`. Asked without `data`, it may answer `send_to`: fill that, and pass it as `staged`."""
    dest = expand(dest)
    if dest.endswith("/") or os.path.isdir(dest):
        if not name:
            return failure(f"{dest} is a folder, and content needs a file's name")
        if not check:
            os.makedirs(dest, exist_ok=True)
        dest = os.path.join(dest, name)
    if not force and os.path.lexists(dest):
        return {"changed": False, "dest": dest}
    if not staged and _state(dest) == "file" and _holds(dest, data, checksum):
        return {**report(dest, attributes.apply(dest, wanted, check), "dest"), "checksum": checksum}
    extra = difference(dest, data) if diff else {}
    if not check:
        if not os.path.isdir(os.path.dirname(dest) or "."):
            return failure(f"the folder {os.path.dirname(dest)} does not exist")
        if data is None and not staged:
            staged = _beside(dest)
            helper.at_exit(lambda: os.unlink(staged))
            return {"send_to": staged}
        if staged and _digest(staged, "sha1") != checksum:
            os.unlink(staged)
            return failure(f"{name} changed while it was being copied")
        extra.update(replace(dest, data or b"", wanted, backup, staged))
    return {**report(dest, True, "dest"), "checksum": checksum, **extra}


def replace(path: str, data: bytes, wanted: dict[str, Any], backup: bool = False, staged: str = "") -> dict[str, str]:
    """Swap a file whole. It keeps its owner and mode unless others are wanted, and is private until then."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file, so it is not replaced")
    staged, result = staged or _beside(path), {}
    try:
        append(staged, data)
        if os.path.exists(path):
            old = os.stat(path)
            with contextlib.suppress(PermissionError):
                os.chown(staged, old.st_uid, old.st_gid)
            os.chmod(staged, stat.S_IMODE(old.st_mode))
            if backup:
                import shutil

                result["backup_file"] = f"{path}.{os.getpid()}.{time.strftime('%Y-%m-%d@%H:%M:%S')}~"
                shutil.copy2(path, result["backup_file"])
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


def difference(path: str, after: bytes | None) -> dict[str, str]:
    before = read(path, 0, DIFF_BYTES + 1) if os.path.isfile(path) else b""
    if after is None or b"\0" in before + after or max(len(before), len(after)) > DIFF_BYTES:
        return {"diff": f"{path}: binary, or too large to show"}
    return {"before": before.decode(errors="replace"), "after": after.decode(errors="replace")}


def report(path: str, changed: bool, key: str) -> dict[str, Any]:
    known = attributes.of(os.lstat(path)) if os.path.lexists(path) else {}
    return {"changed": changed, key: path, "state": _state(path), **known}


def _link(src: str, path: str, force: bool, check: bool) -> bool:
    was = _state(path)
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


def _make_folders(path: str, wanted: dict[str, Any]) -> None:
    if not os.path.isdir(os.path.dirname(path)):
        _make_folders(os.path.dirname(path), wanted)
    os.makedirs(path, exist_ok=True)  # hosts that share a file system race here
    attributes.apply(path, wanted, check=False)


def _inside(path: str) -> list[str]:
    """All that is below a folder but links, whose targets may be someone else's."""
    found = (os.path.join(folder, name) for folder, folders, names in os.walk(path) for name in folders + names)
    return [name for name in found if not os.path.islink(name)]


def _state(path: str) -> str:
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return "absent"
    return "link" if stat.S_ISLNK(mode) else "directory" if stat.S_ISDIR(mode) else "file"


def _summary(path: str) -> str:
    return _listing(report(path, False, "path"))


def _listing(facts: dict[str, Any]) -> str:
    shown = {**facts, "mode": f"0{facts['mode']:03o}"} if isinstance(facts.get("mode"), int) else facts
    return "".join(f"{key}: {shown[key]}\n" for key in ("state", "mode", "owner", "group") if key in shown)


def _holds(path: str, data: bytes | None, checksum: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return _digest(path, "sha1") == checksum if data is None else file.read(len(data) + 1) == data


def _digest(path: str, algorithm: str) -> str:
    import hashlib

    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return digest.hexdigest()


def _beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".fleet-{os.urandom(8).hex()}")
