"""YAML text to plain data and back. Reading is bounded, guesses no types, and remembers each key's line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from fleet.errors import BadInput
from fleet.inventory.values import Bare, Number, Raw, typed

MAX_DEPTH = 32
MAX_VALUES = 50_000  # this limit and the next count every use of an alias
MAX_CHARACTERS = 4_000_000
NULLS = ("", "~", "null", "Null", "NULL")

KeyPath = tuple[str | int, ...]
Places = dict[KeyPath, str]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STR = "tag:yaml.org,2002:str"
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_LOOKALIKES = {
    "：": "That is a full-width colon (：). Type an ASCII colon and a space.",
    "，": "That is a full-width comma (，). Type an ASCII comma.",
    "\u3000": "That is a full-width space. Type ordinary spaces.",
    "\xa0": "That is a non-breaking space. Type ordinary spaces.",
    "\t": "That is a tab, which YAML does not allow here. Indent with spaces.",
}
_BAD_START = re.compile(r"^ *(?:- +)?(?:[\t\u3000\xa0]|[\w.-]+ *(?:：|:[\u3000\xa0\t]))")


def lookalike(text: str) -> str:
    """Advice on a character that only looks like YAML's punctuation, if the text has one."""
    return next((advice for character, advice in _LOOKALIKES.items() if character in text), "")


def parse(text: str, name: str, repeats: bool = False) -> tuple[Any, Places]:
    """The document's data, and `name:line` for each path in it. Unquoted scalars are `Bare`.

    With `repeats`, the last of a repeated key wins, as it does in other tools' files.
    """
    try:
        root = _Reader(yaml.parse(text, _LOADER), name, repeats).document()
    except yaml.MarkedYAMLError as error:
        raise syntax_error(error, text, name) from None
    except (yaml.YAMLError, UnicodeError):
        found = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise BadInput(f"{name}:{line}: has a control character", fix="Retype that line.") from None
    places: Places = {}
    return _data(root, (), name, places), places


def syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> BadInput:
    lines = text.split("\n")
    marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark] or [0]
    if "nesting depth" in str(error.problem):  # the scanner reads ahead, and meets its own limit first
        return BadInput(f"{name}:{marks[0] + 1}: {_TOO_DEEP}", fix="Flatten it.")
    if lines[marks[0]].startswith("```"):
        return BadInput(f"{name}:{marks[0] + 1}: a Markdown fence is not YAML", fix="Remove the ``` lines.")
    # YAML often notices a wrong character only on a later line.
    for number in range(marks[0], -1, -1):
        if found := _BAD_START.match(lines[number]):
            return BadInput(f"{name}:{number + 1}: not valid YAML", evidence=lines[number], fix=lookalike(found[0]))
    context = f" ({error.context} on line {marks[-1] + 1})" if error.context and marks[-1] != marks[0] else ""
    return BadInput(
        f"{name}:{marks[0] + 1}: not valid YAML: {error.problem}{context}",
        evidence=lines[marks[0]][:200],
        fix=lookalike(lines[marks[0]]) or "Check the indentation, and quote a value that has ': ', '#' or brackets.",
    )


@dataclass
class _Node:
    value: Any  # a scalar, a list of nodes, or {key: (line, node)}
    line: int
    values: int = 1
    characters: int = 0
    height: int = 0


class _Reader:
    """Builds nodes from parser events, so that a limit stops the reading at once."""

    def __init__(self, events: Iterator[Any], name: str, repeats: bool) -> None:
        self.events, self.name, self.repeats = events, name, repeats
        self.anchors: dict[str, _Node] = {}
        self.values = self.characters = 0

    def error(self, line: int, problem: str, fix: str) -> BadInput:
        return BadInput(f"{self.name}:{line}: {problem}", fix=fix)

    def document(self) -> _Node:
        root = _Node(None, 1)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, 0, raw=False)
                if root.value is not None and node.value is not None:
                    raise self.error(node.line, "a second YAML document starts here", "Remove the '---' above it.")
                root = root if node.value is None else node
        return root

    def node(self, event: Any, depth: int, raw: bool) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(line, f"*{event.anchor} names no finished anchor", "Define it above, or quote it.")
            node = self.anchors[event.anchor]
            self.count(line, depth + node.height, node.values, node.characters)
            return node
        if event.tag not in (None, "!", "!raw", _STR):
            raise self.error(line, f"unknown tag {event.tag}", "Only !raw is known. Quote text that starts with '!'.")
        raw = raw or event.tag == "!raw"
        values, characters = self.values, self.characters
        self.count(line, depth, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(self.scalar(event, line, raw and (event.tag == "!raw" or "{{" in event.value)), line)
        else:
            children = []
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                children.append(self.node(child, depth + 1, raw))
            node = _Node(children if isinstance(event, yaml.SequenceStartEvent) else self.mapping(children), line)
            node.height = 1 + max((item.height for item in children), default=0)
        node.values, node.characters = self.values - values, self.characters - characters
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def count(self, line: int, depth: int, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if depth > MAX_DEPTH:
            raise self.error(line, _TOO_DEEP, "Flatten it.")
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise self.error(line, f"past the limit of {limit} once aliases are expanded", "Make it smaller.")

    def scalar(self, event: Any, line: int, raw: bool) -> str | None:
        if re.search(r"[\0\ud800-\udfff]", event.value):
            raise self.error(line, "has a character that no command line can carry", "Remove it.")
        if raw:
            return Raw(event.value)
        if event.style or event.tag:
            return str(event.value)
        return None if event.value in NULLS else Bare(event.value)

    def mapping(self, children: list[_Node]) -> dict[str, tuple[int, _Node]]:
        own: dict[str, tuple[int, _Node]] = {}
        inherited: dict[str, tuple[int, _Node]] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self.error(key.line, "a key must be text", 'Quote a value that starts with {{: "{{ ... }}".')
            # `key：value` is one scalar to YAML: a key with no value, or a value on a line of its own.
            lone = None
            if value.value is None:
                lone = key
            elif value.line > key.line:
                lone = value
            if lone and isinstance(lone.value, Bare) and re.match(r"[A-Za-z0-9_.-]+ *：", lone.value):
                raise self.error(lone.line, f"'{lone.value:.80}' is not `key: value`", _LOOKALIKES["："])
            if key.value == "<<" and isinstance(key.value, Bare):
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        raise self.error(key.line, "<< takes a map or a list of maps", "Write <<: *anchor.")
                    inherited = {**source.value, **inherited}
            elif key.value in own and not self.repeats:
                problem = f"'{key.value}' is repeated (first on line {own[key.value][0]})"
                raise self.error(key.line, problem, "Keep one of them.")
            else:
                own[str(key.value)] = (key.line, value)
        return {**inherited, **own}


def _data(node: _Node, path: KeyPath, name: str, places: Places) -> Any:
    places.setdefault(path, f"{name}:{node.line}")
    if isinstance(node.value, list):
        return [_data(item, (*path, index), name, places) for index, item in enumerate(node.value)]
    if isinstance(node.value, dict):
        places.update({(*path, key): f"{name}:{line}" for key, (line, _) in node.value.items()})
        return {key: _data(item, (*path, key), name, places) for key, (_, item) in node.value.items()}
    return node.value


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def text(self, value: str) -> yaml.Node:
        style = None
        if re.search("[\x85\u2028\u2029]", value):
            style = '"'  # the only style in which these line breaks survive
        elif "\n" in value:
            style = "|"
        elif typed(Bare(value)) != value:
            style = "'"  # without quotes it would read back as a number or a boolean
        return self.represent_scalar("!raw" if isinstance(value, Raw) else _STR, str(value), style)

    def number(self, value: float) -> yaml.Node:
        tag = self.resolve(yaml.ScalarNode, repr(value), (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, repr(value))

    def items(self, value: list[Any] | tuple[Any, ...]) -> yaml.Node:
        short = all(not isinstance(item, dict | list) for item in value) and len(str(value)) < 100
        return self.represent_sequence("tag:yaml.org,2002:seq", value, flow_style=short)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Raw, _Dumper.text)
_Dumper.add_representer(Bare, lambda dumper, value: dumper.represent_data(typed(value)))
_Dumper.add_representer(float, _Dumper.number)
_Dumper.add_representer(Number, _Dumper.number)
_Dumper.add_representer(list, _Dumper.items)
_Dumper.add_representer(tuple, _Dumper.items)


def to_yaml(data: Any) -> str:
    """YAML that reads back as the same data."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
