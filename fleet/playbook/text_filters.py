"""Ansible's filters for comments, paths, sizes, times, chance and passwords."""

from __future__ import annotations

import hashlib
import os
import random
import re
import time
import urllib.parse
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any

_COMMENTS = {
    "plain": ("", "# ", ""),
    "erlang": ("", "% ", ""),
    "c": ("", "// ", ""),
    "cblock": ("/*", " * ", " */"),
    "xml": ("<!--", " - ", "-->"),
}
_UNITS = "BKMGTPE"
_SCHEMES = {"md5": "md5_crypt", "blowfish": "bcrypt", "sha256": "sha256_crypt", "sha512": "sha512_crypt"}
_URL_PARTS = ("fragment", "hostname", "netloc", "password", "path", "port", "query", "scheme", "username")
_ANSIBLES_UUID = "361E6D51-FAEC-444A-9079-341386DA8E2E"


def _comment(text: Any, style: str = "plain", **options: Any) -> str:
    beginning, decoration, end = _COMMENTS[style]
    decoration = options.get("decoration", decoration)
    prefix, postfix = (options.get(name, decoration.rstrip()) for name in ("prefix", "postfix"))
    lines = [f"{decoration}{line}" if line else decoration.rstrip() for line in str(text).split("\n")]
    above = [options.get("beginning", beginning), *[prefix] * options.get("prefix_count", 1)]
    below = [*[postfix] * options.get("postfix_count", 1), *filter(None, [options.get("end", end)])]
    return "\n".join([*filter(None, above), *lines, *below])


def _human_to_bytes(size: Any) -> int:
    found = re.fullmatch(r"\s*([\d.]+)\s*(?:([KMGTPE]?)B?)\s*", str(size), re.IGNORECASE)
    if not found:
        raise ValueError(f"'{size}' is not a size")
    return round(float(found[1]) * 1024 ** _UNITS.index(found[2].upper() or "B"))  # type: ignore[no-any-return]


def _human_readable(size: Any) -> str:
    power = max((power for power in range(len(_UNITS)) if float(size) >= 1024**power), default=0)
    return f"{float(size) / 1024**power:.2f} {f'{_UNITS[power]}B' if power else 'Bytes'}"


def _chance(seed: Any) -> random.Random:
    return random.SystemRandom() if seed is None else random.Random(seed)


def _random(among: Any, start: int = 0, step: int = 1, seed: Any = None) -> Any:
    return _chance(seed).randrange(start, among, step) if isinstance(among, int) else _chance(seed).choice(list(among))


def _shuffle(items: Any, seed: Any = None) -> list[Any]:
    shuffled = list(items)
    _chance(seed).shuffle(shuffled)
    return shuffled


def _password_hash(password: Any, hashtype: str = "sha512", salt: str | None = None, rounds: int | None = None) -> str:
    try:
        import passlib.hash
    except ImportError:
        raise ValueError("password_hash needs passlib: pip install passlib") from None
    settings = {name: value for name, value in {"salt": salt, "rounds": rounds}.items() if value}
    return str(getattr(passlib.hash, _SCHEMES.get(hashtype, hashtype)).using(**settings).hash(str(password)))


def _urlsplit(url: str, part: str = "") -> Any:
    parts = {name: getattr(urllib.parse.urlsplit(url), name) for name in _URL_PARTS}
    return parts[part] if part else parts


def _strftime(form: str, second: Any = None, utc: bool = False) -> str:
    return time.strftime(form, (time.gmtime if utc else time.localtime)(None if second is None else float(second)))


FILTERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("checksum", "sha1"), lambda text: hashlib.sha1(str(text).encode()).hexdigest()),
    "comment": _comment,
    "expandvars": os.path.expandvars,
    "human_readable": _human_readable,
    "human_to_bytes": _human_to_bytes,
    "md5": lambda text: hashlib.md5(str(text).encode()).hexdigest(),
    "normpath": os.path.normpath,
    "password_hash": _password_hash,
    "random": _random,
    "realpath": os.path.realpath,
    "relpath": os.path.relpath,
    "shuffle": _shuffle,
    "strftime": _strftime,
    "to_datetime": lambda text, format="%Y-%m-%d %H:%M:%S": datetime.strptime(text, format),
    "to_uuid": lambda text, namespace=_ANSIBLES_UUID: str(uuid.uuid5(uuid.UUID(namespace), str(text))),
    "urldecode": urllib.parse.unquote_plus,
    "urlsplit": _urlsplit,
}
