"""Finds the description of an engine or a kind of hardware by its name in inventory/registry.py."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TypeVar

_T = TypeVar("_T")
_resolve = cache(pkgutil.resolve_name)


class Descriptions(Mapping[str, _T]):
    """A description is imported when it is first asked for."""

    def __init__(self, places: Mapping[str, str]) -> None:
        self._places = places

    def __getitem__(self, name: str) -> _T:
        description: _T = _resolve(self._places[name])
        return description

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
