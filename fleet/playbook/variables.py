"""Which variable wins, and the files that hold variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from fleet.errors import BadInput
from fleet.inventory.ansible import SSH_VARIABLES, checked
from fleet.inventory.ansible_yaml import Map, load_yaml, typed
from fleet.playbook import templating
from fleet.playbook.options import key_values
from fleet.playbook.templating import Scope
from fleet.text import read_text

# Ansible's precedence, from the weakest to the strongest.
Layer = Literal[
    "how it is reached",
    "defaults of the play's roles",
    "defaults of its own roles",
    "inventory",
    "facts",
    "play vars",
    "vars_files",
    "vars of the play's roles",
    "vars of its own roles",
    "block and task vars",
    "include_vars",
    "set_fact and register",
    "earlier turns of its loop",
    "role and include parameters",
    "extra vars",
    "about the task",
    "about the run",
    "about the host",
]
Layers = Mapping[Layer, Mapping[str, Any]]
_STRONGEST_FIRST: tuple[Layer, ...] = get_args(Layer)[::-1]


def scope_of(layers: Layers) -> Scope:
    return Scope(*(layers[name] for name in _STRONGEST_FIRST if name in layers))


def merged(maps: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for one in maps for name, value in one.items()}


def with_facts(known: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """A fact is a variable of its own, and is also in `ansible_facts`, without the prefix."""
    short = {name.removeprefix("ansible_"): value for name, value in new.items()}
    return {**known, **new, "ansible_facts": {**known.get("ansible_facts", {}), **short}}


def variables_in(data: Any, where: str, connecting: bool = False) -> Map:
    if data is not None and not isinstance(data, Map):
        raise BadInput(f"{where}: expected a map of variables", fix="Write one 'name: value' a line.")
    variables = checked(data or Map(where))
    reserved = sorted(variables.keys() & {*SSH_VARIABLES, "ansible_connection"})
    if reserved and not connecting:
        name = reserved[0]
        raise BadInput(f"{variables.at(name)}: {name} is not supported in a playbook", fix="Set it in the inventory.")
    templating.check(variables)
    return variables


def read_variables(path: Path) -> Map:
    return variables_in(load_yaml(read_text(path), str(path)), str(path))


def extra_variables(words: Iterable[str]) -> dict[str, Any]:
    """What `-e` was given: NAME=VALUE words, which stay text, a JSON or YAML map, or @FILE."""
    found: dict[str, Any] = {}
    for word in words:
        if word.startswith("@"):
            data = load_yaml(read_text(Path(word[1:])), word[1:])
        else:
            data = load_yaml(word, "-e") if word.startswith(("{", "[")) else key_values(typed(word, "-e"), "-e")
        found.update(variables_in(data, f"-e {word}", connecting=True))
    return found
