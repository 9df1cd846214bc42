"""Jinja as Ansible uses it. Values keep their types, variables are lazy, and only the user's text is a template."""

from __future__ import annotations

import contextlib
import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.nativetypes import NativeCodeGenerator
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from fleet.errors import BadInput, Failed, FleetError, suggest
from fleet.inventory.ansible_yaml import Source, source
from fleet.playbook import filters
from fleet.text import read_text


class Scope(Mapping[str, Any]):
    """Variables in layers, strongest first. A template in one is rendered when it is read."""

    def __init__(self, *layers: Mapping[str, Any]) -> None:
        self.layers = layers
        self._reading: list[str] = []

    def under(self, layer: Mapping[str, Any]) -> Scope:
        return Scope(layer, *self.layers)

    def __contains__(self, name: object) -> bool:
        return any(name in layer for layer in self.layers)

    def __getitem__(self, name: str) -> Any:
        for layer in self.layers:
            if name in layer:
                if name in self._reading:
                    raise ValueError(f"the variable '{name}' refers to itself")
                self._reading.append(name)
                try:
                    return _resolve(layer[name], self)
                finally:
                    self._reading.pop()
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        """Leaves out `hostvars`. It contains this scope, so listing it would never end."""
        return iter(dict.fromkeys(name for layer in reversed(self.layers) for name in layer if name != "hostvars"))

    def __len__(self) -> int:
        return len(list(iter(self)))


OMIT = object()


class _Undefined(jinja2.ChainableUndefined, jinja2.StrictUndefined):
    """`a.b.c | default(1)` works without `a`; any other use is an error."""


def _join(parts: Iterable[Any]) -> Any:
    found = list(parts)
    return found[0] if len(found) == 1 else "".join(map(_text, found))


def _text(value: Any) -> str:
    return "" if value is None or value is OMIT else str(_final_value(value))


@jinja2.pass_context
def _keep(context: Context, value: Any) -> Any:
    """Jinja would turn a constant such as `{{ 1 }}` into text. It cannot if this function asks for the context."""
    return value


@jinja2.pass_context
def _lookup(context: Context, kind: str, name: str, default: str = "") -> str:
    if kind == "env":
        return os.environ.get(name, default)
    return read_text(find_file(Path(context["playbook_dir"]), "files", name)).rstrip()


class _Environment(SandboxedEnvironment):
    code_generator_class = NativeCodeGenerator
    concat = staticmethod(_join)


_JINJA = _Environment(undefined=_Undefined, finalize=_keep, trim_blocks=True, keep_trailing_newline=True)
_JINJA.filters.update(filters.FILTERS)
_JINJA.filters.update({name: filters.listed(_JINJA.filters[name]) for name in filters.LAZY})
_JINJA.tests.update(filters.TESTS)
_GLOBALS = {**_JINJA.globals, "lookup": _lookup, "omit": OMIT, "ansible_managed": "Ansible managed"}


def find_file(folder: Path, kind: str, name: str) -> Path:
    """Where Ansible looks for a task's file: in files/ or templates/, then beside the playbook."""
    path = Path(os.path.expanduser(name))
    return folder / kind / path if (folder / kind / path).exists() else folder / path


def expression(value: Any, where: str) -> Any:
    """Turns a condition into a template that computes it."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    whole = text.startswith("{{") and text.endswith("}}")
    # Use a statement, because in Ansible backslash escapes work in conditions but not between {{ and }}.
    found = source(text if whole else f"{{% print ({text}\n) %}}", where)
    _compile(found, where)
    return found


def check(value: Any) -> None:
    """Refuse bad syntax, and filters, tests and lookups that we lack."""
    if isinstance(value, Source):
        _compile(value, value.where)
    elif isinstance(value, dict):
        check([*value.keys(), *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            check(item)


def render(value: Any, scope: Mapping[str, Any]) -> Any:
    """Plain data, with every template in it rendered."""
    if isinstance(value, Source):
        with _blaming(value.where):
            return _final_value(_resolve(value, scope))
    if isinstance(value, dict):
        pairs = ((render(key, scope), render(item, scope)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not OMIT}
    if isinstance(value, list | tuple):
        return [item for item in (render(item, scope) for item in value) if item is not OMIT]
    return value


def holds(condition: Any, scope: Mapping[str, Any]) -> bool:
    value = render(condition, scope)
    if not isinstance(value, bool):
        where = f"{condition.where}: " if isinstance(condition, Source) else ""
        kind = type(value).__name__
        raise Failed(f"{where}the condition gave a {kind}, not true or false", fix="Compare it, or add `| bool`.")
    return value


def template_file(path: Path) -> jinja2.Template:
    return _compile(read_text(path), str(path), inline=False)


def render_file(path: Path, scope: Mapping[str, Any]) -> str:
    template = template_file(path)
    with _blaming(str(path)):
        return "".join(map(_text, _parts(template, scope)))


@contextlib.contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except FleetError:
        raise
    except jinja2.UndefinedError as error:
        raise Failed(f"{where}: {error}", fix="Define it, or give it a `| default(...)`.") from None
    except Exception as error:  # the user's expression can raise anything
        raise Failed(f"{where}: the template failed: {error}") from None


def _parts(template: jinja2.Template, scope: Mapping[str, Any]) -> Iterator[Any]:
    names: Any = ChainMap(scope, _GLOBALS)  # type: ignore[arg-type]
    return template.root_render_func(template.new_context(names, shared=True))


def _resolve(value: Any, scope: Mapping[str, Any]) -> Any:
    """Like `render`, but what is undefined stays so until it is used."""
    if isinstance(value, Source):
        try:
            parts = list(_parts(_compile(value, value.where), scope))
            found = _join(parts) if parts else None
        except jinja2.UndefinedError as error:
            return _Undefined(hint=error.message)
        # `key: >` leaves a newline at the end. Text keeps it, but it must not turn a list or a number into text.
        return found + "\n" * (_newlines(value) - _newlines(found)) if isinstance(found, str) else found
    if isinstance(value, dict):
        return {_resolve(key, scope): _resolve(item, scope) for key, item in value.items()}
    return [_resolve(item, scope) for item in value] if isinstance(value, list) else value


def _newlines(text: str) -> int:
    return len(text) - len(text.rstrip("\n"))


def _final_value(value: Any) -> Any:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if callable(value):
        raise TypeError("it gave a function, not a value; add (), or write a key as ['items']")
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, Mapping):
        return {key: _final_value(item) for key, item in value.items() if item is not OMIT}
    return [_final_value(item) for item in value if item is not OMIT] if isinstance(value, Iterable) else value


@lru_cache(maxsize=4096)
def _compile(text: str, where: str, inline: bool = True) -> jinja2.Template:
    if text.startswith("#jinja2:"):
        raise BadInput(f"{where}: a #jinja2: header is not supported", fix="Use {%- and -%} to trim spaces.")
    try:
        text = text.removesuffix("\n") if inline else text
        tree = _JINJA.parse(_literal_backslashes(text) if inline and "\\" in text else text)
        _check_names(tree)
        return _JINJA.from_string(tree)
    except jinja2.TemplateSyntaxError as error:
        message, _, fix = str(error.message).partition("\n")
        place = where if inline else f"{where}:{error.lineno}"
        raise BadInput(f"{place}: {message}", fix=fix or "Correct the template; !unsafe keeps text as it is.") from None
    except (RecursionError, SyntaxError):
        raise BadInput(f"{where}: the template is nested too deeply", fix="Split it into variables.") from None


def _literal_backslashes(text: str) -> str:
    """YAML has already handled the escapes, so a backslash between {{ and }} must stay a backslash."""
    parts, inside = [], False
    for _, kind, word in _JINJA.lex(text):
        inside = kind == "variable_begin" or (inside and kind != "variable_end")
        parts.append(word.replace("\\", "\\\\") if inside and kind == "string" else word)
    return "".join(parts)


def _check_names(tree: nodes.Template) -> None:
    """Refuses unknown filters and tests now. Jinja itself notices them only when it runs that part."""
    for node in tree.find_all(nodes.Node):
        for kind, name, known in _names_used(node):
            if name not in known:
                problem = f"the {kind} '{name}' is not supported\n{suggest(name, known)}"
                raise jinja2.TemplateSyntaxError(problem, node.lineno)


def _names_used(node: nodes.Node) -> Iterator[tuple[str, str, Iterable[str]]]:
    words = [str(arg.value) if isinstance(arg, nodes.Const) else "" for arg in getattr(node, "args", ())]
    if isinstance(node, nodes.Test):
        node.name = node.name.removeprefix("ansible.builtin.")
        yield "test", node.name, _JINJA.tests
    elif isinstance(node, nodes.Filter):
        node.name = node.name.removeprefix("ansible.builtin.")
        yield "filter", node.name, _JINJA.filters
        # These filters take the name of another filter, or of a test, as an argument.
        position = {"map": 0, "select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}.get(node.name)
        if position is not None and position < len(words) and words[position]:
            if node.name == "map":
                yield "filter", words[position], _JINJA.filters
            else:
                yield "test", words[position], _JINJA.tests
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Name):
        if node.node.name == "lookup":
            yield "lookup", "".join(words[:1]), ("env", "file")
        elif node.node.name in ("query", "q", "now", "undef"):
            yield "function", node.node.name, ("lookup",)
    elif isinstance(node, nodes.Include | nodes.Import | nodes.FromImport | nodes.Extends):
        yield "statement", type(node).__name__.lower(), ()
