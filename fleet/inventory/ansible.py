"""Ansible's INI and YAML inventories: hosts, ranges, groups, children and variables."""

from __future__ import annotations

import ast
import re
import shlex
import string
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, suggest
from fleet.inventory.ansible_yaml import Map, load_yaml, typed
from fleet.text import read_text

MAX_HOSTS = 10_000
SSH_VARIABLES = {
    **dict.fromkeys(("ansible_ssh_host", "ansible_host"), "host"),
    **dict.fromkeys(("ansible_ssh_user", "ansible_user"), "user"),
    **dict.fromkeys(("ansible_ssh_port", "ansible_port"), "port"),
    **dict.fromkeys(("ansible_private_key_file", "ansible_ssh_private_key_file"), "key"),
}
_UNSUPPORTED = re.compile(
    r"ansible_(ssh_\w+|become_(?!user)\w+|sudo\w*|password|shell_\w+|group_priority|host_key_checking)"
)
_ALLOWED_VALUES = {
    "ansible_connection": ("ssh", "smart", "paramiko", "local"),
    "ansible_become_method": ("sudo",),
}
_PARTS = ("hosts", "vars", "children")
_YAML = (".yml", ".yaml", ".json")


@dataclass
class _Group:
    hosts: list[str] = field(default_factory=list)
    children: dict[str, str] = field(default_factory=dict)  # each with the place that names it
    vars: dict[str, object] = field(default_factory=dict)


def is_ansible(path: Path) -> bool:
    text = read_text(path)
    if _is_ini(path, text):
        return True
    if re.search(r"^(hosts|extends|roles)\s*[:：]", text, re.MULTILINE):
        return False
    data = load_yaml(text, str(path))
    groups = data.items() if isinstance(data, Map) and "hosts" not in data else ()
    return any(name == "all" or (isinstance(group, Map) and group.keys() & _PARTS) for name, group in groups)


def read_ansible(path: Path, folders: Iterable[Path] = ()) -> tuple[dict[str, dict[str, object]], dict[str, list[str]]]:
    """Each host's variables and each group's hosts. group_vars/ and host_vars/ are also read from `folders`."""
    text, found = read_text(path), _Inventory()
    if _is_ini(path, text):
        found.read_ini(text, str(path))
    else:
        for name, group in (top := _map(load_yaml(text, str(path)), str(path))).items():
            found.read_group(str(name), group, top.at(name))
    if not found.hosts:
        raise BadInput(f"{path}: there are no hosts", fix="Add one.")
    return found.resolve(list(dict.fromkeys(folder.absolute() for folder in (path.parent, *folders))))


def checked(variables: Map) -> Map:
    """Refuse a connection setting that we would otherwise ignore."""
    for name, value in variables.items():
        if name in _ALLOWED_VALUES:
            if value not in _ALLOWED_VALUES[name]:
                raise BadInput(
                    f"{variables.at(name)}: {name}={value} is not supported", fix=suggest("", _ALLOWED_VALUES[name])
                )
        elif name not in SSH_VARIABLES and _UNSUPPORTED.fullmatch(str(name)):
            fix = "Put ssh options in ~/.ssh/config, or use a fleet inventory, which has ssh.jump and ssh.password_env."
            raise BadInput(f"{variables.at(name)}: {name} is not supported", fix=fix)
    return variables


def expand(pattern: str, where: str) -> list[str]:
    """`n[01:03]`, `n[a:c]` and `n[0:8:2]`, with both ends included."""
    match = re.fullmatch(r"(.*?)\[(\d*|[a-zA-Z]):(\d+|[a-zA-Z])(?::([1-9]\d*))?\](.*)", pattern)
    if not match:
        if not re.fullmatch(r"[\w.:%@+-]*", pattern) or pattern.count(":") == 1:
            raise BadInput(f"{where}: '{pattern}' is not a host name or range", fix="Write a range as node[01:16].")
        return [pattern]
    head, first, last, step, tail = match.groups()
    values: list[str] = []
    if first.isalpha() and last.isalpha():
        values = list(string.ascii_letters[string.ascii_letters.index(first) : string.ascii_letters.index(last) + 1])
    elif not (first.isalpha() or last.isalpha()):
        numbers = range(int(first or 0), int(last) + 1)[: MAX_HOSTS + 1]
        values = [str(number).zfill(len(first) if first.startswith("0") else 0) for number in numbers]
    tails = expand(tail, where)
    if not 0 < len(values) * len(tails) <= MAX_HOSTS:
        raise BadInput(f"{where}: '{pattern}' must give from 1 to {MAX_HOSTS} hosts", fix="Write it as [low:high].")
    return [head + value + end for value in values[:: int(step or 1)] for end in tails]


class _Inventory:
    def __init__(self) -> None:
        self.hosts: dict[str, dict[str, object]] = {}
        self.groups = {"all": _Group(), "ungrouped": _Group()}

    def add(self, pattern: str, group: _Group, variables: Map) -> None:
        if port := re.fullmatch(r"((?:\[[^\]]*\]|[^:\[])+):(\d+)", pattern):
            pattern, variables["ansible_port"] = port[1], variables.get("ansible_port", int(port[2]))
        for name in expand(pattern, variables.where):
            self.hosts.setdefault(name, {}).update(checked(variables))
            group.hosts.append(name)

    def read_group(self, name: str, data: Any, where: str) -> None:
        group, data = self.groups.setdefault(name, _Group()), _map(data, where)
        for key in data:
            if key not in _PARTS:
                raise BadInput(f"{data.at(key)}: a group has no key '{key}'", fix=suggest(str(key), _PARTS))
            part = _map(
                typed({data[key]: None}, data.at(key)) if isinstance(data[key], str) else data[key], data.at(key)
            )
            if key == "vars":
                group.vars.update(checked(part))
                continue
            for member, value in part.items():
                if key == "hosts":
                    self.add(str(member), group, _map(value, part.at(member)))
                else:
                    group.children[str(member)] = part.at(member)
                    self.read_group(str(member), value, part.at(member))

    def read_ini(self, text: str, file: str) -> None:
        name, part = "ungrouped", "hosts"
        only_vars = {}
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            where = f"{file}:{number}"
            if not line or line[0] in "#;":
                continue
            if header := re.fullmatch(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(#.*)?", line):
                name, part = header[1], header[2] or "hosts"
                if part not in _PARTS:
                    raise BadInput(f"{where}: a section cannot be ':{part}'", fix=suggest(part, _PARTS))
                if name not in self.groups and part == "vars":
                    only_vars[name] = where
                elif part != "vars":
                    only_vars.pop(name, None)
                self.groups.setdefault(name, _Group())
            elif part == "vars":
                self.groups[name].vars.update(checked(_assignments([line], where)))
            elif part == "children":
                self.groups[name].children[line.partition("#")[0].strip()] = where
            else:
                try:
                    pattern, *words = shlex.split(line, comments=True)
                except ValueError:
                    raise BadInput(f"{where}: a quote is not closed", fix="Close it.") from None
                self.add(pattern, self.groups[name], _assignments(words, where))
        if only_vars:
            name, where = next(iter(only_vars.items()))
            raise BadInput(f"{where}: there is no group '{name}'", fix=suggest(name, self.groups.keys() - {name}))

    def children_first(self) -> list[str]:
        for group in self.groups.values():
            for child, where in group.children.items():
                if child not in self.groups:
                    raise BadInput(f"{where}: there is no group '{child}'", fix=suggest(child, self.groups))
                if child == "all":
                    raise _circle(child, where)
        try:
            return list(TopologicalSorter({name: group.children for name, group in self.groups.items()}).static_order())
        except CycleError as error:
            child, parent = error.args[1][:2]
            raise _circle(child, self.groups[parent].children[child]) from None

    def members(self, children_first: list[str]) -> dict[str, list[str]]:
        """Each group's hosts, its own before its children's."""
        found: dict[str, list[str]] = {}
        for name in children_first:
            group = self.groups[name]
            below = [host for child in group.children for host in found[child]]
            found[name] = list(dict.fromkeys([*group.hosts, *below]))
        return {name: found[name] for name in self.groups}

    def depths(self, children_first: list[str]) -> dict[str, int]:
        """How far below `all` each group lies, by the longest way."""
        depths = {**dict.fromkeys(self.groups, 1), "all": 0}
        for name in reversed(children_first):
            for child in self.groups[name].children:
                depths[child] = max(depths[child], depths[name] + 1)
        return depths

    def resolve(self, folders: list[Path]) -> tuple[dict[str, dict[str, object]], dict[str, list[str]]]:
        children_first = self.children_first()
        groups, depths = self.members(children_first), self.depths(children_first)
        grouped = {host for name, hosts in groups.items() if name not in ("all", "ungrouped") for host in hosts}
        groups["ungrouped"] = [host for host in self.hosts if host not in grouped]
        groups["all"] = list(dict.fromkeys([*groups["ungrouped"], *self.hosts]))
        order = sorted(groups, key=lambda name: (depths[name], name))
        layers: list[tuple[Iterable[str], Mapping[str, object]]] = [(groups[n], self.groups[n].vars) for n in order]
        for names in (order[:1], order[1:]):
            layers += [(groups[n], _files(folder / "group_vars", n)) for folder in folders for n in names]
        layers += [([host], own) for host, own in self.hosts.items()]
        layers += [([host], _files(folder / "host_vars", host)) for folder in folders for host in self.hosts]
        variables: dict[str, dict[str, object]] = {host: {} for host in groups["all"]}
        for hosts, layer in layers:
            for host in hosts:
                variables[host].update(layer)
        return variables, groups


def _circle(group: str, where: str) -> BadInput:
    return BadInput(f"{where}: the group '{group}' contains itself", fix="Break the circle.")


def _is_ini(path: Path, text: str) -> bool:
    looks_like_yaml = re.search(r"""^(\{|[\w"'.-]+:(\s|$))""", text, re.MULTILINE)
    return path.suffix == ".ini" or not (path.suffix in _YAML or looks_like_yaml)


def _map(data: Any, where: str) -> Map:
    if data is not None and not isinstance(data, Map):
        raise BadInput(f"{where}: expected a map", fix="Write one 'name:' a line, without '- '.")
    return data or Map(where)


def _assignments(words: list[str], where: str) -> Map:
    found = Map(where)
    for word in words:
        key, equals, text = map(str.strip, word.partition("="))
        if not (key and equals):
            raise BadInput(f"{where}: expected key=value, found '{word}'", fix="Quote a value that has spaces.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            value = text
        found[key] = typed(value, where)
    return found


def _files(folder: Path, name: str) -> dict[str, object]:
    if not folder.is_dir():
        return {}
    paths = sorted((folder / name).glob("[!.]*")) or [folder / (name + suffix) for suffix in ("", *_YAML)]
    maps = [_map(load_yaml(read_text(p), str(p)), str(p)) for p in paths if p.is_file() and p.suffix != ".bak"]
    return {key: value for variables in maps for key, value in checked(variables).items()}
