"""YAML with Ansible's types (1.1), where maps and templates remember the line that they came from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import yaml

from fleet.errors import BadInput
from fleet.inventory.document import syntax_error

MAX_DEPTH = 64
MAX_VALUES = 200_000

_TEMPLATE = re.compile(r"\{[{%#]")
_Parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Source(str):
    """Text that the user typed and that holds a template. No other string is ever rendered."""

    where: str


class Map(dict[Any, Any]):
    """A mapping that can say where it and each of its keys were written."""

    def __init__(self, where: str) -> None:
        self.where = where
        self.places: dict[Any, str] = {}

    def at(self, key: Any) -> str:
        return self.places.get(key, self.where)


def source(text: str, where: str) -> Source:
    marked = Source(text)
    marked.where = where
    return marked


def typed(value: Any, where: str) -> Any:
    """Plain data that the user wrote, with its templates marked as such."""
    if type(value) is str and _TEMPLATE.search(value):
        return source(value, where)
    if isinstance(value, Mapping):
        found = Map(where)
        found.update({key: typed(item, where) for key, item in value.items()})
        return found
    return [typed(item, where) for item in value] if isinstance(value, list | tuple) else value


def load_yaml(text: str, name: str) -> Any:
    try:
        _check_size(text, name)
        return _Loader(text, name).get_single_data()
    except yaml.MarkedYAMLError as error:
        raise syntax_error(error, text, name) from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{name}: not valid YAML: {' '.join(str(error).split())}", fix="Correct that value.") from None


def _check_size(text: str, name: str) -> None:
    """Measure the document as its aliases would expand it, before anything recursive reads it."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    event: Any
    for event in yaml.parse(text, _Parser):
        if isinstance(event, yaml.AliasEvent):
            inside = any(anchor == event.anchor for anchor, _ in opened)
            total += MAX_VALUES if inside else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        total += 1
        if total > MAX_VALUES or len(opened) > MAX_DEPTH:
            raise BadInput(
                f"{name}:{event.start_mark.line + 1}: past the limit of {MAX_VALUES} values or {MAX_DEPTH} levels",
                fix="Nest less, and use fewer aliases of aliases.",
            )


class _Loader(_Parser):  # type: ignore[misc]
    def __init__(self, text: str, name: str) -> None:
        super().__init__(text)
        self.file = name

    def where(self, node: yaml.Node) -> str:
        return f"{self.file}:{node.start_mark.line + 1}"

    def text(self, node: yaml.ScalarNode) -> Any:
        return typed(self.construct_scalar(node), self.where(node))

    def unsafe(self, node: yaml.ScalarNode) -> Any:
        return self.construct_scalar(node)

    def unknown(self, node: yaml.Node) -> None:
        raise BadInput(f"{self.where(node)}: the tag {node.tag} is not supported", fix="The only tag is !unsafe.")

    def map(self, node: yaml.MappingNode) -> Map:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput(f"{self.where(key)}: a key must be plain text", fix="Quote a value that starts with {{.")
            if key.value in seen:
                raise BadInput(f"{self.where(key)}: '{key.value}' is repeated", fix="Keep one, or add a missing '- '.")
            seen.add(key.value)
        self.flatten_mapping(node)
        found = Map(self.where(node))
        for key, value in node.value:
            name = self.construct_object(key)
            found[name] = self.construct_object(value, deep=True)
            found.places[name] = self.where(key)
        return found


_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.text)
_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.map)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.unsafe)
_Loader.add_constructor("!unsafe", _Loader.unsafe)
_Loader.add_constructor(None, _Loader.unknown)
