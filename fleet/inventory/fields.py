"""The kinds of value that an inventory holds, each with its check and its JSON Schema."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from fleet.errors import suggest
from fleet.inventory.document import lookalike
from fleet.inventory.values import as_text, flag_name, typed

MAX_CHIPS = 1024
_SCALAR = {"type": ["string", "number", "boolean"]}
_Item = TypeVar("_Item")


class Problem(ValueError):
    """What is wrong with a value, what to do, and the keys that lead from the value to the wrong part."""

    def __init__(self, message: str, fix: str = "", *keys: str) -> None:
        super().__init__(message)
        self.fix, self.keys = fix, keys


class Section(BaseModel):
    """A map whose keys fleet defines, so an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    shorthand: ClassVar[tuple[str, ...]] = ()  # the keys that a lone value stands for

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if cls.shorthand and isinstance(data, str) and "：" not in data:
            return dict.fromkeys(cls.shorthand, data)
        if not isinstance(data, Mapping):
            return data
        fields = cls.model_fields
        for key in data:
            if key not in fields:
                raise Problem(f"unknown key '{key}'", lookalike(str(key)) or suggest(str(key), fields), str(key))
        return {key: value for key, value in data.items() if value is not None or fields[key].default is None}

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        schema = handler(core)
        own = handler.resolve_ref_schema(schema)
        own["type"] = ["object", "null", *(["string"] if cls.shorthand else [])]
        return schema


class OneOf:
    """Like Literal, but the names are read at each use, so that a registry can grow."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names

    def _check(self, value: object) -> str:
        if not isinstance(value, str) or value not in self.names:
            raise Problem(f"{described(value)} is not known", suggest(str(value), self.names))
        return str(value)

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return PlainValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        return {"enum": list(self.names), "type": "string"}


def described(value: object) -> str:
    """A wrong value, for a message."""
    if isinstance(value, dict):
        return "a map"
    return "a list" if isinstance(value, list) else f"'{value!s:.80}'"


def _text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise Problem("must be one value, not a list, a map or null", "Quote it if it is meant as text.")
    return as_text(value)


def _matching(pattern: str, what: str, fix: str) -> PlainValidator:
    def check(value: Any) -> str:
        if not re.fullmatch(pattern, text := _text(value)):
            raise Problem(f"'{text:.80}' is not {what}", lookalike(text) or fix)
        return text

    return PlainValidator(check)


def _address(value: Any) -> str:
    text = _text(value)
    if not re.fullmatch(r"(?![0-9.]+$)[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}", text):
        try:
            ipaddress.ip_address(text.replace("%", "?"))
        except ValueError:
            fix = lookalike(text) or "Give the address alone; the user and the port go under ssh."
            raise Problem(f"'{text:.80}' is not an IP address or a host name", fix) from None
    return text


def _devices(value: Any) -> tuple[int, ...] | str:
    if value == "free":
        return "free"
    chips: list[int] = []
    for part in value if isinstance(value, list | tuple) else _text(value).split(","):
        found = re.fullmatch(r" *([0-9]{1,4})(?: *- *([0-9]{1,4}))? *", _text(part))
        if not found or not int(found[1]) <= int(found[2] or found[1]) < MAX_CHIPS:
            fix = lookalike(_text(part)) or 'Write chip ids as [8, 9] or "8-15", or write free.'
            raise Problem(f"'{part!s:.80}' is not a chip id or a rising range of them", fix)
        chips += range(int(found[1]), int(found[2] or found[1]) + 1)
        if len(set(chips)) < len(chips):
            raise Problem("names a chip twice", "Name each chip once.")
    return tuple(chips)


def _seconds(value: Any) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *(s|m|min|h)?", _text(value))
    if not found or not float(found[1]):
        raise Problem(f"'{value!s:.80}' is not a length of time", "Write seconds, or 90s, 20m or 2h.")
    return float(found[1]) * {"m": 60, "min": 60, "h": 3600}.get(found[2], 1)


def latency_seconds(text: str) -> float:
    """A latency needs its unit, since one tool's bare 50 is milliseconds and another's is seconds."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *(ms|s)", text)
    if not found or not float(found[1]):
        raise Problem(f"'{text:.80}' is not a time with its unit", "Write it as 50ms or 2s.")
    return float(found[1]) / (1000 if found[2] == "ms" else 1)


def _latency(value: Any) -> str:
    latency_seconds(text := _text(value))
    return text


def _pattern(value: Any) -> str:
    try:
        re.compile(text := _text(value))
    except (re.error, RecursionError, OverflowError) as error:
        raise Problem(f"not a regular expression: {error}", "Put a backslash before ( [ * + and ?.") from None
    return text


def _argv(value: Any) -> Any:
    if isinstance(value, str) and " " in value:
        raise Problem("must be a list of words, since no shell reads it", "Write [program, word] or [bash, -c, '...'].")
    return _listed(value)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _args(value: Any) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise Problem("must be a map of flags", lookalike(str(value)) or "Write one `flag: value` a line.")
    flags: dict[str, object] = {}
    for key, item in typed(value).items():
        name = flag_name(key)
        if not re.fullmatch(r"-?[A-Za-z][A-Za-z0-9_.+-]*", name):
            raise Problem(f"'{key}' is not a flag's name", lookalike(key) or "Write `flag: value`.", key)
        if name in flags:
            raise Problem(f"'{key}' is repeated: _ and - are the same in a flag's name", "Keep one of them.", key)
        flags[name] = item
    return flags


def _many(item: JsonSchemaValue) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [item, {"type": ["array", "null"], "items": item}]})


def _present(value: Any) -> Any:
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, Mapping) else value


_NAME_FIX = "Use up to 63 ASCII letters, digits, _ and -{}, starting with a letter or digit."
_VARIABLE_FIX = "Use letters, digits and _. Inside { }, quote a value that has commas: {X: '0,1,2'}."
_STRING = WithJsonSchema({"type": ["string", "number"]})

Text = Annotated[str, PlainValidator(_text), WithJsonSchema(_SCALAR)]
Line = Annotated[str, _matching(r"[^\x00-\x1f]+", "one line of text", "Give a value, on one line."), _STRING]
Word = Annotated[str, _matching(r"[^\s-]\S*", "one word", "Leave out spaces and a leading dash."), _STRING]
Name = Annotated[str, _matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "a name", _NAME_FIX.format(" or dots")), _STRING]
RoleName = Annotated[str, _matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", "a role's name", _NAME_FIX.format("")), _STRING]
Variable = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name", _VARIABLE_FIX), _STRING]
Interface = Annotated[str, _matching(r"[\w=^][\w.,:@=^-]*", "a NIC's name", "See `ip addr` on the host."), _STRING]
Knob = Annotated[str, _matching(r"\w[\w-]*([./]\w[\w-]*)+", "a sysctl", "Write it as vm.swappiness."), _STRING]
Address = Annotated[str, PlainValidator(_address), _STRING]
Pattern = Annotated[str, PlainValidator(_pattern), _STRING]
Seconds = Annotated[float, PlainValidator(_seconds), _STRING]
Latency = Annotated[str, PlainValidator(_latency), _STRING]
Port = Annotated[int, Field(ge=1, le=65535)]
Count = Annotated[int, Field(ge=1, le=MAX_CHIPS)]
Devices = Annotated[tuple[int, ...] | Literal["free"], PlainValidator(_devices), _many({"type": ["string", "integer"]})]
Many = Annotated[tuple[_Item, ...], BeforeValidator(_listed), _many(_SCALAR)]
Argv = Annotated[tuple[Text, ...], BeforeValidator(_argv), Field(min_length=1), _many(_SCALAR)]
Data = Annotated[dict[str, object], AfterValidator(typed), WithJsonSchema({"type": ["object", "null"]})]
Args = Annotated[dict[str, object], PlainValidator(_args), WithJsonSchema({"type": ["object", "null"]})]
Env = dict[Variable, Text | None]
Content = Annotated[Any, AfterValidator(lambda value: typed(value) if isinstance(value, dict | list) else _text(value))]
Present = BeforeValidator(_present)  # in a map of named things, null removes one
