"""Reads a role: its variables, its dependencies, its tasks and its handlers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleet.errors import BadInput
from fleet.inventory.ansible_yaml import Map, load_yaml
from fleet.playbook import steps
from fleet.playbook.keywords import INHERITED, ROLE_FILES, ROLE_OPTIONS, UNSUPPORTED, inherit
from fleet.playbook.model import Block, Role, Settings, Steps, walk
from fleet.playbook.options import as_list, parse_options, refuse_unknown
from fleet.playbook.reading import Loop, Missing, Reader
from fleet.playbook.variables import merged, read_variables, variables_in
from fleet.text import read_text

MAX_DEPTH = 32
_SUFFIXES = (".yml", ".yaml", ".json", "")


def listed_roles(reader: Reader, data: Map, key: str, outer: Settings) -> Steps:
    """A play's `roles`, or a role's `dependencies`."""
    blocks = []
    for entry in as_list(data.get(key)):
        with reader.noting_problems():
            blocks.append(_listed(reader, entry, data.at(key), outer))
    return tuple(blocks)


def imported(reader: Reader, data: Map, key: str, outer: Settings) -> Block:
    refuse_unknown(data, (*INHERITED, key, "args"), "keyword of import_role")
    options, settings = parse_options("import_role", ROLE_OPTIONS, data, key), inherit(outer, data)
    options.update(
        {name: reader.name(options[name], data.at(key), settings) for name in ("name", *ROLE_FILES) if name in options}
    )
    return read_role(reader, {"public": True, **options}, data.at(key), settings)


def _listed(reader: Reader, entry: Any, where: str, outer: Settings) -> Block:
    """Any key that is no keyword is a parameter."""
    if not isinstance(entry, Map):
        entry, name = Map(where), entry
    else:
        where, name = entry.where, entry.get("role") or entry.get("name") or entry.get("src")
        refuse_unknown(entry, [key for key in entry if key not in UNSUPPORTED], "keyword of a role")
    params = Map(where)
    params.update({key: value for key, value in entry.items() if key not in (*INHERITED, "role")})
    settings = replace(inherit(outer, entry), params={**outer.params, **variables_in(params, where)})
    options = {"name": reader.name(name, where, settings), "allow_duplicates": None, "public": True}
    told_apart_by = repr([sorted(params.items(), key=str), *(entry.get(key) for key in ("vars", "when", "tags"))])
    return read_role(reader, options, where, settings, told_apart_by)


def read_role(
    reader: Reader, options: Mapping[str, Any], where: str, outer: Settings, told_apart_by: str = ""
) -> Block:
    name = str(options["name"])
    path, collection = _find(reader, name, where, outer)
    if len(outer.roles) >= MAX_DEPTH:
        raise Loop(f"{where}: the role {name} depends on itself", fix="Remove the loop.")
    meta_file = _file(path / "meta", None, where)
    meta = load_yaml(read_text(meta_file), str(meta_file)) if meta_file else None
    meta = meta if isinstance(meta, Map) else Map(where)
    own = [_variables(reader, path / kind, options.get(f"{kind}_from"), where) for kind in ("defaults", "vars")]
    role = Role(name if collection else path.name, path, *own)
    collections = (*filter(None, [collection]), *map(str, as_list(meta.get("collections"))), *outer.collections)
    settings = replace(outer, roles=(*outer.roles, role), collections=collections)

    # What its dependencies make public is public only if this role is.
    inner = replace(reader, found=replace(reader.found, public=[]))
    dependencies = listed_roles(inner, meta, "dependencies", settings)
    below = [*inner.found.public, role]
    role = replace(role, defaults=merged(one.defaults for one in below), vars=merged(one.vars for one in below))
    settings = replace(settings, roles=(*outer.roles, role))
    if options.get("public"):
        reader.found.public.append(role)
    reader.found.has_unknown_roles |= inner.found.has_unknown_roles

    tasks_file = _file(path / "tasks", options.get("tasks_from"), where)
    tasks = steps.read_file(reader, tasks_file, where, settings) if tasks_file else ()
    handlers_file = _file(path / "handlers", options.get("handlers_from"), where)
    if handlers_file:  # as in Ansible, they have the conditions and parameters of the role's last use
        handlers = steps.read_file(reader, handlers_file, where, replace(settings, notify=()))
        reader.found.handlers.pop(handlers_file, None)
        reader.found.handlers[handlers_file] = tuple(walk(handlers))
    may_repeat = options.get("allow_duplicates", True)
    may_repeat = meta.get("allow_duplicates", False) if may_repeat is None else may_repeat
    once = None if may_repeat else f"{path.resolve()} {tasks_file} {told_apart_by}"
    return Block((*dependencies, Block(tasks, is_role=True, once=once)))


def _find(reader: Reader, name: str, where: str, outer: Settings) -> tuple[Path, str | None]:
    """Its folder, and its collection if it is in one."""
    collection, _, short_name = name.rpartition(".")
    if not name:
        raise BadInput(f"{where}: the role has no name", fix="Write it out.")
    for one in [collection] if collection else outer.collections:
        if (top := reader.paths.collection(one)) and (top / "roles" / short_name).is_dir():
            return top / "roles" / short_name, one
    folders = [*reader.paths.roles, *(role.path.parent for role in outer.roles[-1:]), reader.playbook_dir, Path()]
    for folder in folders:
        if (path := folder / Path(name).expanduser()).is_dir():
            return path.absolute(), None
    raise Missing(
        f"{where}: there is no role '{name}'",
        fix=f"Put it in {reader.paths.roles[0]}, set roles_path in ansible.cfg, or install it with ansible-galaxy.",
    )


def _file(folder: Path, name: Any, where: str) -> Path | None:
    """A role need not have a main file. One that was asked for by name must be there."""
    found = next(filter(Path.is_file, (folder / f"{name or 'main'}{suffix}" for suffix in _SUFFIXES)), None)
    if found is None and name:
        raise Missing(f"{where}: there is no file {folder / str(name)}", fix="Check the name.")
    return found


def _variables(reader: Reader, folder: Path, name: Any, where: str) -> dict[str, Any]:
    """`main` may also be a folder of files."""
    split = folder / str(name or "main")
    files = sorted(file for file in split.rglob("*") if file.suffix in _SUFFIXES and file.is_file())
    found: dict[str, Any] = {}
    for file in files or filter(None, [_file(folder, name, where)]):
        with reader.noting_problems():
            found.update(read_variables(file))
    return found
