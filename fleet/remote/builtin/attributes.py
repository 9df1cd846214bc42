"""A file's owner, group and mode."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import re
import stat

from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from fleet.remote.builtin.types import Attributes, Wanted

_WHO = {"u": 0o4700, "g": 0o2070, "o": 0o1007, "a": 0o7777}
_BITS = {"r": 0o444, "w": 0o222, "x": 0o111, "s": 0o6000, "t": 0o1000}


def of(found: os.stat_result) -> Attributes:
    return {
        "mode": f"0{stat.S_IMODE(found.st_mode):03o}",
        "uid": found.st_uid,
        "gid": found.st_gid,
        "owner": _name(lambda uid: pwd.getpwuid(uid).pw_name, found.st_uid),
        "group": _name(lambda gid: grp.getgrgid(gid).gr_name, found.st_gid),
        "size": found.st_size,
    }


def apply(path: str, wanted: Wanted, check: bool) -> bool:
    """Set owner, group and mode, and say whether any differed."""
    found = os.stat(path)
    uid = _number(wanted["owner"], lambda name: pwd.getpwnam(name).pw_uid, found.st_uid, check)
    gid = _number(wanted["group"], lambda name: grp.getgrnam(name).gr_gid, found.st_gid, check)
    mode = stat.S_IMODE(found.st_mode) if wanted["mode"] is None else parse_mode(wanted["mode"], found.st_mode)
    new_owner = (uid, gid) != (found.st_uid, found.st_gid)
    if new_owner and not check:
        os.chown(path, uid, gid)
    changed = new_owner or mode != stat.S_IMODE(found.st_mode)
    if changed and not check and wanted["mode"] is not None:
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
        who = 0
        for letter in match.group(1) or "a":
            who |= _WHO[letter]
        masked = 0 if match.group(1) else umask()  # As in chmod, the umask counts only when the clause names nobody.
        for sign, letters in re.findall(r"([-+=])(\w*)", match.group(2)):
            letters = letters.replace("X", "x" if stat.S_ISDIR(current) or bits & 0o111 else "")
            given = sum(_BITS[letter] for letter in set(letters)) & who & ~masked
            if sign == "-":
                bits &= ~given
            elif sign == "+":
                bits |= given
            else:
                bits = (bits & ~who) | given
    return bits


@work("looking up its umask")
def umask() -> int:
    """Read it from /proc. os.umask would change it for a moment, while other threads create files."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as file:
        for line in file:
            if line.startswith(b"Umask:"):
                return int(line.split()[1], 8)
    return 0o022


@work("setting its umask")
def set_umask(mask: int) -> None:
    os.umask(mask)


def _name(look_up: Callable[[int], str], number: int) -> str:
    try:
        return look_up(number)
    except KeyError:
        return str(number)


def _number(name: int | str | None, look_up: Callable[[str], int], current: int, check: bool) -> int:
    if name is None:
        return current
    if str(name).isdigit():
        return int(name)
    try:
        return look_up(str(name))
    except KeyError:
        if check:  # In a real run, an earlier task may create it.
            return -1
        raise ValueError(f"there is no user or group '{name}'") from None
