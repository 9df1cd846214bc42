"""A task's options: as a map, as `key=value` words or as free text."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from fleet.errors import BadInput, suggest
from fleet.inventory.ansible_yaml import Map, Source, typed
from fleet.inventory.document import lookalike
from fleet.playbook.filters import FALSE_WORDS, TRUE_WORDS
from fleet.playbook.task import Task
from fleet.playbook.templating import expression

_WORD = re.compile(r"""(?:\{\{.*?\}\}|\{%.*?%\}|"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}
# The only words that Ansible takes out of a command line.
_INLINE = ("chdir", "creates", "removes", "executable", "stdin", "stdin_add_newline", "strip_empty_ends", "warn")


class Lacking(BadInput):
    """A key or a value that fleet does not have. Ansible may."""


def number(value: Any, where: str) -> float:
    try:
        return max(round(float(value) * 1000), 0) / 1000  # round refuses nan and inf
    except (TypeError, ValueError, OverflowError):
        raise BadInput(f"{where}: '{value}' is not a number", fix="Write it without a unit.") from None


def boolean(value: Any, where: str) -> bool:
    word = str(value).lower()
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise BadInput(f"{where}: '{value}' is neither true nor false", fix="Write true or false.")
    return word in TRUE_WORDS


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def batch_sizes(serial: Any, hosts: int, where: str) -> list[int]:
    sizes = []
    for size in map(str, as_list(serial) or [0]):
        if not size.removesuffix("%").isdecimal():
            raise BadInput(f"{where}: serial cannot be '{size}'", fix="Use a count, a percentage or a list of them.")
        if size.endswith("%"):
            sizes.append(max(hosts * int(size[:-1]) // 100, 1))
        else:
            sizes.append(int(size) or hosts)  # 0 means all hosts
    return sizes


def unknown_keys(data: Map, known: Collection[str], what: str) -> list[Lacking]:
    return [
        Lacking(
            f"{data.at(key)}: '{key}' is not a supported {what}", fix=lookalike(str(key)) or suggest(str(key), known)
        )
        for key in data
        if key not in known
    ]


def refuse_unknown(data: Map, known: Collection[str], what: str) -> None:
    for problem in unknown_keys(data, known, what):
        raise problem


def key_values(text: str, where: str, free_form: str = "", inline: Collection[str] = _INLINE) -> Map:
    """`a=1 b="x y"` as a map. With `free_form`, the other words stay as they were typed, under that key."""
    found = Map(where)

    def take(match: re.Match[str]) -> str:
        key, equals, value = match[0].partition("=")
        if free_form and not (equals and key in inline):
            return match[0]
        if not equals:
            raise BadInput(f"{where}: expected key=value, found '{key}'", fix="Quote a value that has spaces.")
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        found[key] = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), value)
        return ""

    rest = _WORD.sub(take, text)
    if free_form:
        found.setdefault(free_form, rest.strip(" "))
    return typed(found, where) if isinstance(text, Source) else found


def parse_options(name: str, task: Task, data: Map, key: str, defaults: Any = None) -> dict[str, Any]:
    """The options under `data[key]`, `args` and `module_defaults`, checked as far as they can be before rendering."""
    options: dict[str, Any] = {}
    inline = _INLINE if task.free_form == "cmd" else task.options
    for part, given in (("", defaults), ("args", data.get("args")), (key, data.get(key))):
        where = data.at(part)
        if isinstance(given, str):
            given = key_values(given, where, task.free_form if part == key else "", inline)
        if given is None:
            continue
        if not isinstance(given, Map):
            raise BadInput(f"{where}: {name} takes a map or text, not {given!r}", fix="Quote it if it is a command.")
        if not task.any_option:
            refuse_unknown(given, [*task.options, *task.aliases], f"option of {name}")
        for written, value in given.items():
            option = task.aliases.get(written, written)
            if option in task.expressions:
                value = [(str(text), expression(text, given.at(written))) for text in as_list(value)]
            elif not isinstance(value, Source):
                value = _checked(task, option, value, given.at(written))
            options[option] = value
    _require(task, options, data.at(key))
    return options


def check_rendered_options(task: Task, rendered: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Checks the options again after rendering. A null option counts as not given."""
    given = {key: value for key, value in rendered.items() if value is not None or task.any_option}
    _require(task, given, where)
    return {key: _checked(task, key, value, where) for key, value in given.items()}


def _require(task: Task, options: Mapping[str, Any], where: str) -> None:
    for option in task.required:
        if options.get(option) is None:
            raise BadInput(f"{where}: the option '{option}' is missing", fix="Add it.")


def _checked(task: Task, option: str, value: Any, where: str) -> Any:
    if value is None:
        return None
    if option in task.choices and value not in task.choices[option]:
        raise Lacking(f"{where}: {option}: '{value}' is not supported", fix=suggest(str(value), task.choices[option]))
    return boolean(value, where) if option in task.flags else value
