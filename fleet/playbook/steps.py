"""Reads a list of tasks: blocks, imports, includes, `meta` and the tasks themselves."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fleet.errors import BadInput, FleetError, suggest
from fleet.inventory.ansible_yaml import Map, typed
from fleet.playbook import includes, roles, templating
from fleet.playbook.keywords import (
    FILE_OPTIONS,
    INHERITED,
    TASK_KEYWORDS,
    UNSUPPORTED,
    entries,
    inherit,
    key_for,
    short,
    task_fields,
)
from fleet.playbook.model import Block, Settings, Step, Steps
from fleet.playbook.options import Lacking, parse_options, refuse_unknown, unknown_keys
from fleet.playbook.reading import Reader
from fleet.playbook.task import ModuleSearch, Task

METAS = ("flush_handlers", "end_host", "end_play", "end_batch", "end_role", "noop", "reset_connection", "clear_facts")


def read_steps(reader: Reader, data: Map, key: str, outer: Settings) -> Steps:
    return _read_list(reader, data.get(key), data.at(key), outer)


def read_file(reader: Reader, path: Path, where: str, outer: Settings) -> Steps:
    inner, data = reader.open(path, where)
    return _read_list(inner, data, f"{path}:1", outer)


def _read_list(reader: Reader, data: Any, where: str, outer: Settings) -> Steps:
    steps = []
    with reader.noting_problems():
        for entry in entries(data, where, "tasks"):
            with reader.noting_problems():
                steps.append(_step(reader, entry, outer))
    return tuple(steps)


def _step(reader: Reader, data: Map, outer: Settings) -> Step | Block:
    if "block" in data:
        reader.found.problems += unknown_keys(data, (*INHERITED, "block", "rescue", "always"), "block keyword")
        settings = outer
        with reader.noting_problems():
            settings = inherit(outer, data)
        block, rescue, always = (read_steps(reader, data, part, settings) for part in ("block", "rescue", "always"))
        return Block(block, rescue, always)
    if key := key_for(data, "import_tasks"):
        refuse_unknown(data, (*INHERITED, key, "args"), "keyword of import_tasks")
        settings, name = inherit(outer, data), parse_options("import_tasks", FILE_OPTIONS, data, key)["file"]
        path = reader.task_file(reader.name(name, data.at(key), settings), settings)
        return Block(read_file(reader, path, data.at(key), settings))
    if key := key_for(data, "import_role"):
        return roles.imported(reader, data, key, outer)
    if key := key_for(data, "include_tasks", "include_role"):
        return includes.include(reader, data, key, outer)
    if key := key_for(data, "include"):
        raise BadInput(f"{data.at(key)}: 'include' is no longer part of Ansible", fix="Write include_tasks.")
    if key := key_for(data, "meta"):
        refuse_unknown(data, (*INHERITED, key), "keyword of meta")
        if data[key] not in METAS:
            raise BadInput(f"{data.at(key)}: meta: '{data[key]}' is not supported", fix=suggest(str(data[key]), METAS))
        return Step(str(data.get("name") or ""), data.where, reader.folder, inherit(outer, data), None, data[key])
    return _task(reader, _without_action(data), outer)


def _without_action(data: Map) -> Map:
    """`local_action: shell ls` is `shell: ls` with `delegate_to: localhost`, and `action` is the same without."""
    key = key_for(data, "action", "local_action")
    if key is None:
        return data
    given, plain = data[key], Map(data.where)
    if isinstance(given, Map):
        name, options = str(given.get("module")), typed({k: v for k, v in given.items() if k != "module"}, data.at(key))
    else:
        name, _, rest = str(given).strip().partition(" ")
        options = typed(rest, data.at(key)) or None
    plain.update({**{k: v for k, v in data.items() if k != key}, name: options})
    plain.places = {**data.places, name: data.at(key)}
    if key == "local_action":
        plain["delegate_to"] = "localhost"
    return plain


def _task(reader: Reader, data: Map, outer: Settings) -> Step:
    key, settings = _key_of_task(reader, data), outer
    with reader.noting_problems():
        settings = inherit(outer, data)
    task, args = _task_and_options(reader, data, key, settings)
    templating.check(args)
    folder = settings.roles[-1].path if settings.roles else reader.folder.absolute()
    if task.validate:
        try:
            task.validate(args, folder)
        except FleetError as error:
            raise BadInput(f"{data.at(key)}: {error.message}", fix=error.fix) from None
    name = data["name"] if isinstance(data.get("name"), str) else str(data.get("name") or key)
    return Step(name, data.at(key), reader.folder.absolute(), settings, task, short(key), args, **task_fields(data))


def _key_of_task(reader: Reader, data: Map) -> str:
    """The key that names what to run. Each other key that is no keyword is a problem."""
    others = [key for key in data if key not in TASK_KEYWORDS]
    ours = [key for key in others if short(key) in reader.tasks]
    keys = ours or [key for key in others if key not in UNSUPPORTED and not str(key).startswith("with_")][:1]
    reader.found.problems += unknown_keys(data, (*TASK_KEYWORDS, *keys), "keyword of a task")
    if len(keys) != 1:
        found = " and ".join(keys) or "none"
        raise BadInput(f"{data.where}: expected one task here, found {found}", fix="Start each task with '- '.")
    if not isinstance(keys[0], str):
        raise BadInput(f"{data.at(keys[0])}: '{keys[0]}' is not a supported task", fix="Start each task with '- '.")
    return keys[0]


def _task_and_options(reader: Reader, data: Map, key: str, settings: Settings) -> tuple[Task, dict[str, Any]]:
    """fleet's own task, if it has all that is asked for. Otherwise Ansible's module."""
    own, defaults, lacking = reader.tasks.get(short(key)), settings.module_defaults.get(short(key)), None
    if own:
        try:
            if data.get("async") and not own.can_detach:
                raise Lacking(f"{data.at('async')}: async is not supported for {key}", fix="Remove it.")
            return own, parse_options(key, own, data, key, defaults)
        except Lacking as error:
            if not (own.module and reader.find_module):
                raise
            lacking = error
    libraries = (*(role.path / "library" for role in [*settings.roles, *reader.found.public]), *reader.paths.modules)
    name = own.module if own else str(key)
    search = ModuleSearch(name, settings.collections, libraries, reader.paths)
    try:
        task = reader.find_module(search) if reader.find_module else None
    except BadInput as error:
        if lacking:
            raise BadInput(lacking.message, fix=f"{lacking.fix}\nAnsible's module may have it. {error.fix}") from None
        near = suggest(str(key), reader.tasks)
        fix = f"{near}\n{error.fix}" if near.startswith("Did you") else error.fix
        raise BadInput(f"{data.at(key)}: {error.message}", fix=fix) from None
    if task is None:
        fix = suggest(str(key), [*reader.tasks, *TASK_KEYWORDS, "import_tasks", "include_tasks"])
        raise BadInput(f"{data.at(key)}: '{key}' is not a supported task", fix=fix)
    if data.get("async") and not task.can_detach:
        raise BadInput(f"{data.at('async')}: async is not supported for {key}", fix="Remove it.")
    return task, parse_options(key, task, data, key, defaults)
