"""Ansible's everyday lookups, which also make the lists of the `with_` loops. They run on the controller."""

from __future__ import annotations

import glob
import itertools
import os
import random
import re
import secrets
import string
import subprocess
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from fleet.playbook.filters import flatten, subelements
from fleet.text import read_text

Variables = Mapping[str, Any]
NO_EFFECTS = "fleet_no_effects"  # a variable that holds under --sim, and while a playbook is only read
MAX_SEQUENCE = 100_000
_passwords = threading.Lock()


def search_path(variables: Variables) -> list[Path]:
    return [Path(folder) for folder in variables.get("ansible_search_path") or [variables.get("playbook_dir", ".")]]


def find_file(folders: list[Path], kind: str, name: str) -> Path | None:
    """Where Ansible looks: in each folder's files/, templates/ or vars/, and then in the folder itself."""
    path = Path(os.path.expanduser(name))
    return next(
        (one for folder in folders for one in (folder / kind / path, folder / path) if os.path.exists(one)), None
    )


def existing(variables: Variables, kind: str, name: str) -> Path:
    path = find_file(search_path(variables), kind, str(name))
    if path is None:
        raise LookupError(f"there is no '{name}' on the controller")
    return path


def _require_effects(variables: Variables, name: str) -> None:
    if variables.get(NO_EFFECTS):
        raise PermissionError(f"the lookup '{name}' acts on this machine, so --sim and imports do not run it")


def _env(terms: list[Any], variables: Variables, default: Any = "") -> list[Any]:
    return [os.environ.get(str(term), default) for term in terms]


def _file(terms: list[Any], variables: Variables, lstrip: bool = False, rstrip: bool = True) -> list[str]:
    texts = [read_text(existing(variables, "files", term)) for term in terms]
    texts = [text.lstrip() if lstrip else text for text in texts]
    return [text.rstrip() if rstrip else text for text in texts]


def _template(terms: list[Any], variables: Variables, template_vars: Variables | None = None) -> list[str]:
    from fleet.playbook.templating import Scope, render_file  # which has the lookups in turn

    scope = Scope(template_vars, variables) if template_vars else variables
    return [render_file(existing(variables, "templates", term), scope) for term in terms]


def _pipe(terms: list[Any], variables: Variables) -> list[str]:
    _require_effects(variables, "pipe")
    options: dict[str, Any] = {"shell": True, "cwd": variables.get("playbook_dir"), "stdin": subprocess.DEVNULL}
    return [subprocess.check_output(str(term), **options).decode(errors="replace").rstrip() for term in terms]


def _password(terms: list[Any], variables: Variables, **options: Any) -> list[str]:
    """It is kept in the file that the term names, unless that is /dev/null."""
    _require_effects(variables, "password")
    name, *words = str(terms[0]).split()
    options = {**dict(word.split("=", 1) for word in words), **options}
    if unknown := options.keys() - {"length", "chars", "seed"}:
        raise ValueError(f"the lookup 'password' has no option {', '.join(unknown)} here")
    chars = options.get("chars", ["ascii_letters", "digits", ".,:-_"])
    alphabet = "".join(getattr(string, part, part) for part in (chars.split(",") if isinstance(chars, str) else chars))
    chooser = random.Random(options["seed"]) if "seed" in options else secrets.SystemRandom()
    new = "".join(chooser.choice(alphabet) for _ in range(int(options.get("length", 20))))
    path = Path(variables.get("playbook_dir", "."), os.path.expanduser(name))
    if name == os.devnull:
        return [new]
    with _passwords:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
            path.write_text(f"{new}\n", encoding="utf-8")
        return [read_text(path).partition(" salt=")[0].rstrip()]


def _vars(terms: list[Any], variables: Variables, **options: Any) -> list[Any]:
    missing = [options.get("default", jinja2.StrictUndefined(name=str(term))) for term in terms]
    return [variables.get(term, instead) for term, instead in zip(terms, missing, strict=True)]


def _fileglob(terms: list[Any], variables: Variables) -> list[str]:
    """For each pattern, the files in the first folder that has any."""
    found: list[str] = []
    for term in map(str, flatten(terms)):
        folders = [one for folder in search_path(variables) for one in (folder / "files", folder)]
        patterns = (os.path.join(glob.escape(str(folder)), os.path.expanduser(term)) for folder in folders)
        found += next(filter(None, (sorted(filter(os.path.isfile, glob.glob(one))) for one in patterns)), [])
    return found


def _first_found(terms: list[Any], variables: Variables, **options: Any) -> list[str]:
    kinds = ("files", "vars", "templates", "tasks")
    for term in flatten(terms, skip_nulls=False) or [{}]:
        options = {**options, **term} if isinstance(term, Mapping) else options
        files = flatten([options.get("files", [])], skip_nulls=False) if isinstance(term, Mapping) else [term]
        for folder, name, kind in itertools.product(flatten([options.get("paths", "")]), files, kinds):
            if isinstance(name, jinja2.Undefined):
                continue
            if path := find_file(search_path(variables), kind, os.path.join(folder, str(name))):
                return [str(path)]
    if options.get("skip"):
        return []
    raise LookupError("first_found found none of its files")


def _sequence(terms: list[Any], variables: Variables, **options: Any) -> list[str]:
    found: list[str] = []
    for term in map(str, terms or [""]):
        short = re.fullmatch(r"(?:(\w+)-)?(\w+)(?:/(-?\w+))?(?::(.+))?", term)
        words = zip(("start", "end", "stride", "format"), short.groups(), strict=True) if short else None
        given = {key: value for key, value in words or (word.split("=", 1) for word in term.split()) if value}
        given = {"start": 1, "stride": 1, "format": "%d", **options, **given}
        start, stride = (int(str(given[key]), 0) for key in ("start", "stride"))
        end = start + (int(given["count"]) - 1) * stride if "count" in given else int(str(given["end"]), 0)
        numbers = range(start, end + (1 if stride > 0 else -1), stride)
        if len(numbers) > MAX_SEQUENCE:
            raise ValueError(f"a sequence may have {MAX_SEQUENCE:,} items")
        found += [str(given["format"]) % number for number in numbers]
    return found


def _lists(terms: list[Any]) -> list[list[Any]]:
    return [term if isinstance(term, list) else [term] for term in terms]


def _subelements(terms: list[Any], variables: Variables) -> list[Any]:
    items, key, *flags = terms
    pairs = subelements(items, key, **(flags[0] if flags else {}))
    return [[{name: value for name, value in item.items() if name != key}, sub] for item, sub in pairs]


LOOKUPS: dict[str, Callable[..., list[Any]]] = {
    "dict": lambda terms, _: [{"key": key, "value": value} for term in terms for key, value in term.items()],
    "env": _env,
    "file": _file,
    "fileglob": _fileglob,
    "first_found": _first_found,
    "flattened": lambda terms, _: flatten(terms),
    "indexed_items": lambda terms, _: [list(pair) for pair in enumerate(flatten(terms, 1, skip_nulls=False))],
    "items": lambda terms, _: flatten(terms, 1, skip_nulls=False),
    "lines": lambda terms, variables: [line for text in _pipe(terms, variables) for line in text.splitlines()],
    "list": lambda terms, _: terms,
    "nested": lambda terms, _: [flatten(row, 1, skip_nulls=False) for row in itertools.product(*_lists(terms))],
    "password": _password,
    "pipe": _pipe,
    "random_choice": lambda terms, _: [secrets.choice(terms)] if terms else [],
    "sequence": _sequence,
    "subelements": _subelements,
    "template": _template,
    "together": lambda terms, _: [flatten(row, 1, skip_nulls=False) for row in itertools.zip_longest(*_lists(terms))],
    "varnames": lambda terms, variables: [name for term in terms for name in variables if re.search(term, name)],
    "vars": _vars,
}
