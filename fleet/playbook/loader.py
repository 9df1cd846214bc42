"""Reads playbook files into plays. All that is unsupported is listed here, with file and line, before anything runs."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, suggest
from fleet.inventory.ansible_yaml import Map, Source
from fleet.playbook import templating
from fleet.playbook.config import search_paths
from fleet.playbook.facts import Gathering
from fleet.playbook.keywords import PLAY_KEYWORDS, entries, inherit, key_for, require_numbers
from fleet.playbook.model import Play, Settings, Step, Steps, walk
from fleet.playbook.options import as_list, batch_sizes, boolean, unknown_keys
from fleet.playbook.reading import Found, Missing, Reader, raise_all
from fleet.playbook.roles import listed_roles
from fleet.playbook.steps import read_steps
from fleet.playbook.task import FindModule, ModuleSearch, Task
from fleet.playbook.variables import merged, read_variables

_log = logging.getLogger("fleet")


def load_playbook(
    path: Path | str,
    tasks: Mapping[str, Task],
    find_module: FindModule | None = None,
    extra_vars: Mapping[str, Any] | None = None,
) -> list[Play]:
    """`find_module` is asked for each task that `tasks` lacks, or lacks an option of."""
    folder, found = Path(path).parent.absolute(), Found([])
    paths, gathering = search_paths(folder), Gathering(tasks["setup"])
    tasks = {**tasks, "setup": replace(tasks["setup"], run=gathering.run)}
    reader = Reader(tasks, find_module, paths, folder, folder, found, extra_vars or {})
    plays = _playbook(reader, Path(path), str(path), Settings())
    raise_all(found.problems, path)
    if find_module:
        gathering.choose(plays, find_module, ModuleSearch(tasks["setup"].module, (), (), paths))
    return plays


def _playbook(outer_reader: Reader, path: Path, where: str, outer: Settings) -> list[Play]:
    reader, data = outer_reader.open(path, where)
    if not data:
        raise BadInput(f"{path}: there are no plays in it", fix="Start one with '- hosts: all'.")
    folder, paths = path.parent.absolute(), reader.paths
    if folder != reader.playbook_dir:  # an imported playbook may have roles of its own
        paths = replace(paths, roles=(folder / "roles", *paths.roles), modules=(folder / "library", *paths.modules))
    reader, plays = replace(reader, playbook_dir=folder, paths=paths), []
    for entry in entries(data, f"{path}:1", "plays"):
        with reader.noting_problems():
            if key := key_for(entry, "import_playbook"):
                known = (key, "name", "tags", "vars", "when")
                reader.found.problems += unknown_keys(entry, known, "keyword of import_playbook")
                settings = inherit(outer, entry)
                imported = reader.folder / reader.name(entry[key], entry.at(key), settings)
                plays += _playbook(reader, imported, entry.at(key), settings)
            else:
                plays.append(_play(replace(reader, found=Found(reader.found.problems)), entry, outer))
    return plays


def _play(reader: Reader, data: Map, outer: Settings) -> Play:
    found, settings = reader.found, outer
    found.problems += unknown_keys(data, PLAY_KEYWORDS, "play keyword")
    with reader.noting_problems():
        _check_hosts(data)
    with reader.noting_problems():
        settings = inherit(outer, data)
    variables, settings = {**settings.vars, **outer.vars}, replace(settings, vars={})
    files = _vars_files(reader, data, settings)
    reader = replace(reader, play_vars=merged([variables, *(file for file in files if isinstance(file, Map))]))

    flush = Step("", data.where, reader.folder, Settings(tags=("always",)), None, "flush_handlers")
    steps = (
        *_gathering(reader, data, settings),
        *read_steps(reader, data, "pre_tasks", settings),
        flush,
        *listed_roles(reader, data, "roles", settings),
        *read_steps(reader, data, "tasks", settings),
        flush,
        *read_steps(reader, data, "post_tasks", settings),
        flush,
    )
    own_handlers = tuple(walk(read_steps(reader, data, "handlers", settings)))
    handlers = (*(handler for of_role in found.handlers.values() for handler in of_role), *own_handlers)
    _check_handlers(found, steps, handlers)
    return Play(
        name=data.get("name") or ",".join(map(str, as_list(data.get("hosts")))),
        where=data.at("hosts"),
        folder=reader.playbook_dir,
        hosts=data.get("hosts"),
        settings=settings,
        steps=steps,
        handlers=handlers,
        serial=data.get("serial"),
        vars=variables,
        vars_files=files,
        public=tuple(found.public),
        remote_user=data.get("remote_user"),
        force_handlers=boolean(data.get("force_handlers", False), data.at("force_handlers")),
        max_fail_percentage=data.get("max_fail_percentage"),
    )


def _check_hosts(data: Map) -> None:
    if not data.get("hosts"):
        raise BadInput(f"{data.where}: the play has no 'hosts'", fix="Add 'hosts: all' or a pattern.")
    templating.check([data["hosts"], data.get("serial"), data.get("remote_user")])
    require_numbers(data, "max_fail_percentage")
    if "{{" not in str(data.get("serial")):
        batch_sizes(data.get("serial"), 1, data.at("serial"))


def _gathering(reader: Reader, data: Map, settings: Settings) -> Steps:
    wanted, where = data.get("gather_facts", True), data.at("gather_facts")
    if isinstance(wanted, Source):
        wanted = reader.name(wanted, where, settings)
    if not boolean(wanted, where):
        return ()
    gathering = replace(settings, tags=settings.tags if data.get("tags") else ("always",), run_once=False)
    return (Step("Gathering Facts", data.where, reader.folder, gathering, reader.tasks["setup"]),)


def _vars_files(reader: Reader, data: Map, settings: Settings) -> tuple[Any, ...]:
    """An entry may be a list of names, of which the first that exists counts."""
    files: list[Any] = []
    for names in map(as_list, as_list(data.get("vars_files"))):
        with reader.noting_problems():
            templating.check(names)
            if any(isinstance(name, Source) for name in names):
                files.append(names)
            else:
                names = [reader.name(name, data.at("vars_files"), settings) for name in names]
                files.append(read_variables(first_vars_file(reader.folder, names, data.at("vars_files"))))
    return tuple(files)


def first_vars_file(folder: Path, names: list[str], where: str) -> Path:
    candidates = [place / Path(name).expanduser() for name in names for place in (folder, folder / "vars")]
    if found := next(filter(Path.is_file, candidates), None):
        return found
    missing = " or ".join(str(folder / name) for name in names)
    raise Missing(f"{where}: there is no file {missing}", fix="Paths start at the file that names them.")


def _check_handlers(found: Found, steps: Steps, handlers: tuple[Step, ...]) -> None:
    every = [*handlers, *found.later_handlers]
    known = [name for handler in every for name in (handler.name, *handler.listen)]
    known += [f"{handler.role.name} : {handler.name}" for handler in every if handler.role]
    for handler in handlers:
        if handler.action == "flush_handlers":
            found.problems.append(BadInput(f"{handler.where}: a handler cannot flush the handlers", fix="Remove it."))
    # A handler that could not be read is no reason to blame those that notify it.
    if found.problems or found.has_unknown_roles or any(isinstance(name, Source) for name in known):
        return
    for step in walk(steps + handlers, into_includes=True):
        for name in step.settings.notify:
            if name not in known and not isinstance(name, Source):
                problem = f"{step.where}: there is no handler '{name}'"
                fix = suggest(str(name), map(str, known))
                if step.role:  # often another's work, with branches for hosts of other kinds
                    _log.warning("%s. %s The run fails if that task changes something.", problem, fix)
                else:
                    found.problems.append(BadInput(problem, fix=fix))
