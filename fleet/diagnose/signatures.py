"""What is known about particular failures: the user's signatures first, then the shipped ones."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from fleet.assets import home
from fleet.errors import BadInput, suggest
from fleet.text import read_text

_FIX = "See 'Your own signatures' in docs/diagnose.md."


@dataclass(frozen=True)
class Signature:
    kind: str
    match: re.Pattern[str]
    advice: str
    transient: bool | None


@dataclass(frozen=True)
class Knowledge:
    own: tuple[Signature, ...]
    shipped: tuple[Signature, ...]
    harmless: tuple[re.Pattern[str], ...]
    general: tuple[Signature, ...]  # these give advice for a cause, but are not used to find it

    def match(self, text: str) -> Signature | None:
        return next((each for each in self.own + self.shipped if each.match.search(text)), None)

    def explain(self, text: str) -> Signature | None:
        return next((each for each in self.own + self.general if each.match.search(text)), None)

    def taught(self, text: str) -> bool:
        return any(each.match.search(text) for each in self.own)

    def is_harmless(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self.harmless) and not self.taught(text)


def load_knowledge() -> Knowledge:
    shipped, users = Path(__file__).with_name("signatures.yaml"), home() / "signatures.yaml"
    signatures, harmless = _parse(read_text(shipped), shipped)
    own, own_harmless = _parse(read_text(users), users) if users.exists() else ((), ())
    general = shipped.with_name("general.yaml")
    return Knowledge(own, signatures, own_harmless + harmless, _parse(read_text(general), general)[0])


@lru_cache(maxsize=4)
def _parse(text: str, path: Path) -> tuple[tuple[Signature, ...], tuple[re.Pattern[str], ...]]:
    try:
        data = _fields(yaml.safe_load(text) or {}, str(path), {"format": int, "signatures": list, "harmless": list})
    except yaml.YAMLError as error:
        raise BadInput(f"{path}: not valid YAML", evidence=str(error), fix=_FIX) from None
    if data.get("format", 1) != 1:
        raise BadInput(f"{path}: format {data['format']} is not known", fix="Write `format: 1`, or upgrade fleet.")
    signatures = []
    for number, entry in enumerate(data.get("signatures", []), 1):
        where = f"{path}: signature {number}"
        entry = _fields(entry, where, {"kind": str, "match": str, "advice": str, "transient": bool})
        pattern = _pattern(entry.get("match"), where)
        signatures.append(Signature(entry.get("kind", "own"), pattern, entry.get("advice", ""), entry.get("transient")))
    return tuple(signatures), tuple(_pattern(each, f"{path}: harmless") for each in data.get("harmless", []))


def _fields(data: Any, where: str, types: dict[str, type]) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise BadInput(f"{where}: expected a map with {', '.join(types)}", fix=_FIX)
    for key, value in data.items():
        if key not in types:
            raise BadInput(f"{where}: unknown key '{key}'", fix=suggest(str(key), types))
        if value is not None and not isinstance(value, types[key]):
            raise BadInput(f"{where}: '{key}' must be of type {types[key].__name__}", fix=_FIX)
    return {key: value for key, value in data.items() if value is not None}


def _pattern(text: Any, where: str) -> re.Pattern[str]:
    if not isinstance(text, str) or not text:
        raise BadInput(f"{where}: needs a regular expression to match, in quotes", fix=_FIX)
    try:
        return re.compile(text)
    except re.error as error:
        raise BadInput(f"{where}: '{text}' is not a regular expression: {error}", fix=_FIX) from None
