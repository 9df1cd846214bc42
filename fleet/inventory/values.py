"""Values as they were typed: text stays text, and a number keeps its spelling."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}


class Bare(str):
    """An unquoted YAML scalar. The key that holds it decides whether it is text, a number or a boolean."""


class Raw(str):
    """Text marked `!raw`: its `{{ ... }}` are not references."""


class Number(float):
    """A decimal that prints as it was typed, so 26.10 never becomes 26.1."""

    def __init__(self, text: str | float) -> None:
        self.text = str(text)

    def __repr__(self) -> str:
        return self.text


def typed(value: Any) -> Any:
    """Free-form data with its unquoted scalars read by JSON's rules, which leave 4:8, 0755 and `no` as text."""
    if isinstance(value, Mapping):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item) for item in value]
    if not isinstance(value, Bare):
        return value
    if value in _BOOLEANS:
        return _BOOLEANS[value]
    if _INTEGER.fullmatch(value):
        return int(value)
    return Number(value) if _NUMBER.fullmatch(value) else str(value)


def as_text(value: Any) -> str:
    """A scalar as text, or a map or list as one JSON word."""
    if isinstance(value, str):
        return value if isinstance(value, Raw) else str(value)
    return as_json(value)


def as_json(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_json(str(key))}: {as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return value.text if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def flag_name(key: str) -> str:
    """`--max_model_len` and `max-model-len` are one flag. What follows a dot is a JSON key, and stays."""
    name, dot, rest = key.removeprefix("--").partition(".")
    return name.replace("_", "-") + dot + rest


def merged(base: Any, over: Any) -> Any:
    """Maps merge deeply and anything else replaces. A null is kept, so that it can remove a derived value later."""
    if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
        return over
    return {**base, **{key: merged(base.get(key), value) for key, value in over.items()}}


def without_nulls(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
