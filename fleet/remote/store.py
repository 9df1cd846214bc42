"""fleet's own folders and files on a host."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import tempfile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Mapping

FORMAT = 1


def host_path(path: str) -> str:
    """A system path, moved under FLEET_ROOT where the host's login sets one."""
    return os.environ.get("FLEET_ROOT", "") + path


def boot_id() -> str:
    path = "/proc/sys/kernel/random/boot_id"
    with open(host_path(path) if os.path.exists(host_path(path)) else path) as file:
        return file.read().strip()


def user_dir(*parts: str, create: bool = True) -> str:
    """/var/tmp/fleet-UID/PARTS. Names that start with a dot are fleet's; the others are deployments."""
    top = host_path(f"/var/tmp/fleet-{os.getuid()}")
    if create:
        os.makedirs(top, mode=0o700, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        found = os.lstat(top)
        # Anyone can create this name first, and we run the scripts that are in it.
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
            raise PermissionError(f"{top} is not a private folder of this user; remove it")
    path = os.path.join(top, *parts)
    if create:
        os.makedirs(path, mode=0o700, exist_ok=True)
    return path


def ledger_dir(create: bool = True) -> str:
    """The folder that every user of the host can read and add to. See ledger.py."""
    path = host_path("/var/tmp/fleet-ledger")
    if create and not os.path.isdir(path):
        os.makedirs(path, exist_ok=True)
        with contextlib.suppress(PermissionError):
            os.chmod(path, 0o1777)
    return path


def write_bytes(path: str, data: bytes, mode: int = 0o600) -> None:
    """Replace a file whole or not at all."""
    descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".new-")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def write_record(path: str, record: Mapping[str, object], mode: int = 0o600) -> None:
    write_bytes(path, json.dumps({**record, "format": FORMAT}, indent=1).encode(), mode)


def read_record(path: str) -> dict[str, Any] | None:
    """A stored record, or None where it is missing or damaged."""
    try:
        with open(path, "rb") as file:
            record = json.load(file)
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    if record["format"] > FORMAT:
        raise RuntimeError(f"{path} was written by a newer fleet (format {record['format']}); upgrade fleet")
    return record
