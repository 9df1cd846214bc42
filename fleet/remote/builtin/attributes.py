"""A file's owner, group and mode."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import re
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WHO = {"u": 0o4700, "g": 0o2070, "o": 0o1007, "a": 0o7777}
_BITS = {"r": 0o444, "w": 0o222, "x": 0o111, "s": 0o6000, "t": 0o1000}


def of(found: os.stat_result) -> dict[str, Any]:
    return {
        "mode": f"0{stat.S_IMODE(found.st_mode):03o}",
        "uid": found.st_uid,
        "gid": found.st_gid,
        "owner": _name(pwd.getpwuid, found.st_uid),
        "group": _name(grp.getgrgid, found.st_gid),
        "size": found.st_size,
    }


def apply(path: str, wanted: dict[str, Any], check: bool) -> bool:
    """Set owner, group and mode, and say whether any differed."""
    found = os.stat(path)
    uid = _number(wanted.get("owner"), pwd.getpwnam, found.st_uid, check)
    gid = _number(wanted.get("group"), grp.getgrnam, found.st_gid, check)
    mode = stat.S_IMODE(found.st_mode) if wanted.get("mode") is None else parse_mode(wanted["mode"], found.st_mode)
    new_owner = (uid, gid) != (found.st_uid, found.st_gid)
    if new_owner and not check:
        os.chown(path, uid, gid)
    changed = new_owner or mode != stat.S_IMODE(found.st_mode)
    if changed and not check and wanted.get("mode") is not None:
        os.chmod(path, mode)
    return changed


def parse_mode(mode: int | str, current: int) -> int:
    """A number, octal digits or chmod's symbols."""
    if isinstance(mode, int) or re.fullmatch(r"(0o)?[0-7]+", str(mode)):
        return stat.S_IMODE(mode if isinstance(mode, int) else int(mode, 8))
    bits = stat.S_IMODE(current)
    for clause in str(mode).split(","):
        match = re.fullmatch(r"([ugoa]*)((?:[-+=][rwxXst]*)+)", clause)
        if not match:
            raise ValueError(f"mode '{mode}' is neither octal nor like u=rw,go=r")
        who = sum({bit for letter in match.group(1) or "a" for bit in _each_bit(_WHO[letter])})
        for sign, letters in re.findall(r"([-+=])(\w*)", match.group(2)):
            letters = letters.replace("X", "x" if stat.S_ISDIR(current) or bits & 0o111 else "")
            given = sum(_BITS[letter] for letter in set(letters)) & who & ~(0 if match.group(1) else umask())
            bits = bits & ~given if sign == "-" else (bits & ~who if sign == "=" else bits) | given
    return bits


def umask() -> int:
    """Read, not set and set back: other requests are creating files meanwhile."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as file:
        for line in file:
            if line.startswith(b"Umask:"):
                return int(line.split()[1], 8)
    return 0o022


def _name(look_up: Any, number: int) -> str:
    try:
        return str(look_up(number)[0])
    except KeyError:
        return str(number)


def _number(name: Any, look_up: Any, current: int, check: bool) -> int:
    if name is None or str(name).isdigit():
        return current if name is None else int(name)
    try:
        return int(look_up(name)[2])
    except KeyError:
        if check:  # an earlier task may have been going to create it
            return -1
        raise ValueError(f"there is no user or group '{name}'") from None


def _each_bit(bits: int) -> list[int]:
    return [1 << place for place in range(12) if bits >> place & 1]
