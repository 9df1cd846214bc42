"""Jinja as Ansible uses it. Values keep their types, variables are lazy, and only the user's text is a template."""

from __future__ import annotations

import ast
import contextlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.nativetypes import NativeCodeGenerator
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import missing

from fleet.errors import BadInput, Failed, FleetError, suggest
from fleet.inventory.ansible_yaml import Source, source
from fleet.playbook import filters
from fleet.playbook.lookups import LOOKUPS, find_file, search_path
from fleet.playbook.template_names import check_names, short_name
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
_HEADER = "#jinja2:"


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
def _query(context: Context, kind: str, *terms: Any, errors: str = "strict", **options: Any) -> list[Any]:
    if (function := LOOKUPS.get(short_name(kind))) is None:
        raise ValueError(f"the lookup '{kind}' is not supported")
    try:
        return function(list(terms), context.get_all(), **options)
    except (OSError, LookupError, FleetError):
        if errors == "strict":
            raise
        return []


@jinja2.pass_context
def _lookup(context: Context, kind: str, *terms: Any, wantlist: bool = False, **options: Any) -> Any:
    found = _query(context, kind, *terms, **options)
    if wantlist or not found:
        return None if options.get("errors", "strict") != "strict" and not wantlist else found
    if len(found) == 1:
        return found[0]
    return ",".join(found) if all(isinstance(one, str) for one in found) else found


def _now(utc: bool = False, fmt: str | None = None) -> Any:
    now = datetime.now(timezone.utc if utc else None).replace(tzinfo=None)
    return now.strftime(fmt) if fmt else now


class _Context(Context):
    """Jinja's own would copy, and so render, every variable."""

    def get_all(self) -> Any:
        return ChainMap(self.vars, self.parent)


class _Template(jinja2.Template):
    def new_context(self, vars: Any = None, shared: bool = False, locals: Any = None) -> Context:
        known = {name: value for name, value in (locals or {}).items() if value is not missing}
        names: Any = ChainMap(known, {} if vars is None else vars, _GLOBALS)
        return _Context(self.environment, names, self.name, self.blocks)


class _Environment(SandboxedEnvironment):
    code_generator_class = NativeCodeGenerator
    context_class = _Context
    template_class = _Template
    concat = staticmethod(_join)


@dataclass(frozen=True)
class _Dialect:
    """How a template file is read: where it finds those that it includes, and Jinja's options."""

    folders: tuple[Path, ...]
    options: tuple[tuple[str, Any], ...]


class _Files(jinja2.BaseLoader):
    def __init__(self, dialect: _Dialect) -> None:
        self._dialect = dialect

    def load(self, environment: jinja2.Environment, name: str, globals: Any = None) -> jinja2.Template:
        path = find_file(list(self._dialect.folders), "templates", name)
        if path is None:
            raise jinja2.TemplateNotFound(name, f"there is no template '{name}'")
        # Ansible keeps the last newline only of the outermost template.
        return _compile(read_text(path).removesuffix("\n"), str(path), self._dialect)


_JINJA = _Environment(undefined=_Undefined, finalize=_keep, trim_blocks=True, keep_trailing_newline=True)
_JINJA.filters.update(filters.FILTERS)
_JINJA.filters.update({name: filters.listed(_JINJA.filters[name]) for name in filters.LAZY})
_JINJA.tests.update(filters.TESTS)
_GLOBALS: dict[str, Any] = {
    **_JINJA.globals,
    "lookup": _lookup,
    "query": _query,
    "q": _query,
    "now": _now,
    "undef": _Undefined,
    "omit": OMIT,
    "ansible_managed": "Ansible managed",
}
JINJA_OPTIONS = (
    *("trim_blocks", "lstrip_blocks", "variable_start_string", "variable_end_string"),
    *("block_start_string", "block_end_string", "comment_start_string", "comment_end_string"),
)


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


def look_up(kind: str, terms: Any, scope: Scope, where: str) -> list[Any]:
    """The items of a `with_` loop. first_found passes over a name that uses an undefined variable."""
    with _blaming(where):
        given = _resolve(terms, scope) if kind == "first_found" else render(terms, scope)
        items: list[Any] = _final_value(LOOKUPS[kind](given if isinstance(given, list) else [given], scope))
        return items


def template_file(path: Path, folders: Iterable[Path] = (), options: Mapping[str, Any] = {}) -> jinja2.Template:
    text = read_text(path)
    if text.startswith(_HEADER):
        header, _, text = text.partition("\n")
        options = {**options, **_header_options(header, path)}
    return _compile(text, str(path), _Dialect((*folders, path.parent), tuple(sorted(options.items()))))


def _header_options(header: str, path: Path) -> dict[str, Any]:
    pairs = [pair.partition(":") for pair in header.removeprefix(_HEADER).split(",")]
    try:
        options = {key.strip(): ast.literal_eval(value.strip()) for key, _, value in pairs}
    except (ValueError, SyntaxError):
        raise BadInput(f"{path}:1: the header is not a list of KEY:VALUE", fix="Quote a value that is text.") from None
    for key in options.keys() - JINJA_OPTIONS:
        raise BadInput(f"{path}:1: '{key}' is not supported in a header", fix=suggest(key, JINJA_OPTIONS))
    return options


def render_file(path: Path, scope: Mapping[str, Any], options: Mapping[str, Any] = {}) -> str:
    with _blaming(str(path)):
        template = template_file(path, search_path(scope), options)
        about = {"template_path": str(path), "template_fullpath": str(path.absolute())}
        return "".join(map(_text, _parts(template, Scope(about, scope))))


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
    names: Any = ChainMap(scope, {"vars": scope})  # type: ignore[arg-type]
    return template.root_render_func(template.new_context(names))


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
def _compile(text: str, where: str, dialect: _Dialect | None = None) -> jinja2.Template:
    """Without a dialect it is a value in a playbook, and not a file."""
    inline = dialect is None
    jinja = _JINJA.overlay(loader=_Files(dialect), cache_size=0, **dict(dialect.options)) if dialect else _JINJA
    try:
        text = text.removesuffix("\n") if inline else text
        tree = jinja.parse(_literal_backslashes(text) if inline and "\\" in text else text)
        check_names(tree, _JINJA)
        return jinja.from_string(tree)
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
