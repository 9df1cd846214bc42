"""The everyday filters and tests that Ansible adds to Jinja's."""

from __future__ import annotations

import base64
import functools
import hashlib
import itertools
import json
import math
import operator
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jinja2
import yaml

from fleet.playbook import text_filters

TRUE_WORDS = ("true", "yes", "on", "1")
FALSE_WORDS = ("false", "no", "off", "0")
LAZY = ("map", "select", "reject", "selectattr", "rejectattr", "reverse", "batch", "slice", "items")


def listed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a filter return a list, because in Ansible `| map(...) | length` works without `| list`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> Any:
        value = function(*args, **options)
        return list(value) if isinstance(value, Iterator) else value

    return wrapper


def flatten(items: Iterable[Any], levels: int | None = None, skip_nulls: bool = True) -> list[Any]:
    found: list[Any] = []
    for item in items:
        if isinstance(item, list | tuple) and levels != 0:
            found += flatten(item, None if levels is None else levels - 1, skip_nulls)
        elif not (skip_nulls and item in (None, "None", "null")):
            found.append(item)
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(_plain(value), default=str, **options)


def _to_yaml(value: Any, default_flow_style: bool | None = None, **options: Any) -> str:
    text: str = yaml.safe_dump(_plain(value), allow_unicode=True, default_flow_style=default_flow_style, **options)
    return text.removesuffix("...\n")


def subelements(items: Any, key: str, skip_missing: bool = False) -> list[list[Any]]:
    pairs = []
    for item in items.values() if isinstance(items, Mapping) else items:
        below = _extract(key.split(".")[0], item, key.split(".")[1:])
        if not (skip_missing and isinstance(below, jinja2.Undefined)):
            pairs += [[item, one] for one in below]
    return pairs


def _combine(*maps: Any, recursive: bool = False, list_merge: str = "replace") -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for key, value in (pair for one in flatten(maps, 1) for pair in one.items()):
        if recursive and isinstance(value, Mapping) and isinstance(found.get(key), Mapping):
            found[key] = _combine(found[key], value, recursive=True, list_merge=list_merge)
        elif isinstance(value, list) and isinstance(found.get(key), list):
            found[key] = _LIST_MERGES[list_merge](found[key], value)
        else:
            found[key] = value
    return found


def _unique(items: Iterable[Any], case_sensitive: bool = False) -> list[Any]:
    keys, found = [], []
    for item in items:
        key = item.lower() if isinstance(item, str) and not case_sensitive else item
        if key not in keys:
            keys.append(key)
            found.append(item)
    return found


def _extract(key: Any, container: Any, morekeys: Any = ()) -> Any:
    for step in [key, *flatten([morekeys])]:
        try:
            container = container[step]
        except LookupError:
            return jinja2.StrictUndefined(obj=container, name=step)
    return container


def _hash(text: Any, hashtype: str = "sha1") -> str:
    return hashlib.new(hashtype, str(text).encode()).hexdigest()


def _mandatory(value: Any, msg: str = "a mandatory variable is not defined") -> Any:
    if isinstance(value, jinja2.Undefined):
        raise ValueError(msg)
    return value


def _ternary(value: Any, true_val: Any, false_val: Any, none_val: Any = None) -> Any:
    if value is None and none_val is not None:
        return none_val
    return true_val if value else false_val


def _pattern(pattern: str, ignorecase: bool = False, multiline: bool = False) -> re.Pattern[str]:
    return re.compile(pattern, (re.IGNORECASE if ignorecase else 0) | (re.MULTILINE if multiline else 0))


def _regex_replace(value: Any, pattern: str, replacement: str = "", count: int = 0, **flags: bool) -> str:
    return _pattern(pattern, **flags).sub(replacement, str(value), count)


def _regex_search(value: Any, pattern: str, *groups: str, **flags: bool) -> Any:
    match = _pattern(pattern, **flags).search(str(value))
    if match is None:
        return None
    names = [group.removeprefix("\\g<").strip("\\>") for group in groups]
    return [match[int(name) if name.isdigit() else name] for name in names] if groups else match[0]


def _version(value: Any, version: Any, operator: str = "eq", strict: bool = False, version_type: str = "loose") -> bool:
    """Part by part, and numbers as numbers. The stricter kinds rank a pre-release otherwise, so those are refused."""
    if (strict or version_type != "loose") and not re.fullmatch(r"[\d.]+", f"{value}{version}"):
        raise ValueError(f"only a loose comparison of {value} and {version} is supported")

    def parts(text: Any) -> list[Any]:
        return [int(part) if part.isdigit() else part for part in re.findall(r"\d+|[a-z]+|[^\da-z.]+", str(text))]

    return bool(_COMPARISONS[operator](parts(value), parts(version)))


_LIST_MERGES: dict[str, Callable[[list[Any], list[Any]], list[Any]]] = {
    "replace": lambda old, new: new,
    "keep": lambda old, new: old,
    "append": lambda old, new: old + new,
    "prepend": lambda old, new: new + old,
    "append_rp": lambda old, new: [item for item in old if item not in new] + new,
    "prepend_rp": lambda old, new: new + [item for item in old if item not in new],
}
_COMPARISONS = {
    **dict.fromkeys(("eq", "==", "="), operator.eq),
    **dict.fromkeys(("ne", "!=", "<>"), operator.ne),
    **dict.fromkeys(("lt", "<"), operator.lt),
    **dict.fromkeys(("le", "<="), operator.le),
    **dict.fromkeys(("gt", ">"), operator.gt),
    **dict.fromkeys(("ge", ">="), operator.ge),
}

FILTERS: dict[str, Callable[..., Any]] = {
    **text_filters.FILTERS,
    "combinations": lambda items, count: [list(row) for row in itertools.combinations(items, count)],
    "from_yaml_all": lambda text: list(yaml.safe_load_all(text)),
    "log": math.log,
    "pow": math.pow,
    "root": lambda number, base=2: math.pow(number, 1 / base),
    "subelements": subelements,
    "symmetric_difference": lambda a, b: _unique((item for item in [*a, *b] if (item in a) != (item in b)), True),
    "zip_longest": lambda *lists, **options: [list(row) for row in itertools.zip_longest(*lists, **options)],
    "b64decode": lambda text: base64.b64decode(text).decode(errors="replace"),
    "b64encode": lambda text: base64.b64encode(str(text).encode()).decode(),
    "basename": os.path.basename,
    "bool": lambda value: str(value).lower() in TRUE_WORDS,
    "combine": _combine,
    "dict2items": lambda one, key_name="key", value_name="value": [{key_name: k, value_name: one[k]} for k in one],
    "difference": lambda one, other: _unique((item for item in one if item not in other), True),
    "dirname": os.path.dirname,
    "expanduser": os.path.expanduser,
    "extract": _extract,
    "flatten": flatten,
    "from_json": json.loads,
    "from_yaml": yaml.safe_load,
    "hash": _hash,
    "intersect": lambda one, other: _unique((item for item in one if item in other), True),
    "items2dict": lambda items, key_name="key", value_name="value": {i[key_name]: i[value_name] for i in items},
    "mandatory": _mandatory,
    "path_join": lambda parts: os.path.join(*flatten([parts])),
    "product": lambda *lists: [list(row) for row in itertools.product(*lists)],
    "quote": lambda value: shlex.quote("" if value is None else str(value)),
    "regex_escape": re.escape,
    "regex_findall": lambda value, regex, **flags: _pattern(regex, **flags).findall(str(value)),
    "regex_replace": _regex_replace,
    "regex_search": _regex_search,
    "split": lambda text, *args, **options: text.split(*args, **options),
    "splitext": lambda path: list(os.path.splitext(path)),
    "ternary": _ternary,
    "to_json": _to_json,
    "to_nice_json": functools.partial(_to_json, indent=4, sort_keys=True),
    "to_nice_yaml": functools.partial(_to_yaml, indent=4, default_flow_style=False),
    "to_yaml": _to_yaml,
    "type_debug": lambda value: type(_plain(value)).__name__,
    "union": lambda one, other: _unique([*one, *other], True),
    "unique": _unique,
    "zip": lambda *lists: [list(row) for row in zip(*lists, strict=False)],
}

TESTS: dict[str, Callable[..., Any]] = {
    "all": all,
    "any": any,
    "contains": operator.contains,
    "falsy": operator.not_,
    "truthy": operator.truth,
    "match": lambda value, pattern, **flags: bool(_pattern(pattern, **flags).match(str(value))),
    "subset": lambda one, other: set(one) <= set(other),
    "superset": lambda one, other: set(one) >= set(other),
    "abs": os.path.isabs,
    "directory": os.path.isdir,
    "exists": os.path.exists,
    "file": os.path.isfile,
    "link": os.path.islink,
    "finished": lambda result: bool(result.get("finished", True)),
    "started": lambda result: bool(result.get("started", True)),
    "reachable": lambda result: not result.get("unreachable"),
    "unreachable": lambda result: bool(result.get("unreachable")),
    **dict.fromkeys(("version", "version_compare"), _version),
    **dict.fromkeys(("search", "regex"), lambda value, text, **flags: _regex_search(value, text, **flags) is not None),
    **dict.fromkeys(("changed", "change"), lambda result: bool(result.get("changed"))),
    **dict.fromkeys(("failed", "failure"), lambda result: bool(result.get("failed"))),
    **dict.fromkeys(("skipped", "skip"), lambda result: bool(result.get("skipped"))),
    **dict.fromkeys(("succeeded", "success", "successful"), lambda result: not result.get("failed")),
}
