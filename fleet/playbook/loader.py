"""Reads playbook files into plays. Anything unsupported is refused here, with file and line, before anything runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, FleetError, suggest
from fleet.inventory.ansible import SSH_VARIABLES, checked
from fleet.inventory.ansible_yaml import Map, Source, load_yaml, typed
from fleet.inventory.document import lookalike
from fleet.playbook import templating
from fleet.playbook.model import Block, Play, Settings, Step, Steps, walk
from fleet.playbook.options import as_list, batch_sizes, boolean, key_values, parse_options, refuse_unknown
from fleet.playbook.task import Task
from fleet.text import read_text

_SWITCHES = ("any_errors_fatal", "become", "check_mode", "diff", "ignore_errors", "no_log", "run_once")
_SHARED = ("name", "tags", "vars", "environment", "become_user", *_SWITCHES)
_SECTIONS = ("pre_tasks", "tasks", "post_tasks")
_INHERITED = (*_SHARED, "when", "notify", "delegate_to")
_CONDITIONS = ("until", "changed_when", "failed_when")
PLAY_KEYWORDS = (*_SHARED, *_SECTIONS, "hosts", "gather_facts", "serial", "vars_files", "handlers")
TASK_KEYWORDS = (
    *_INHERITED,
    *_CONDITIONS,
    *("args", "loop", "with_items", "loop_control", "register", "retries", "delay", "listen"),
)


def load_playbook(path: Path | str, tasks: Mapping[str, Task]) -> list[Play]:
    return _Reader(tasks, Path(path).parent).playbook(Path(path), str(path), Settings())


def extra_variables(words: Iterable[str]) -> dict[str, Any]:
    """What `-e` was given: NAME=VALUE words, which stay text, a JSON or YAML map, or @FILE."""
    found: dict[str, Any] = {}
    for word in words:
        if word.startswith("@"):
            data = load_yaml(read_text(Path(word[1:])), word[1:])
        else:
            data = load_yaml(word, "-e") if word.startswith(("{", "[")) else key_values(typed(word, "-e"), "-e")
        found.update(_variables(data, f"-e {word}", connecting=True))
    return found


@dataclass(frozen=True)
class _Reader:
    tasks: Mapping[str, Task]
    folder: Path
    files: tuple[Path, ...] = ()  # those being read, outermost first

    def open(self, path: Path, where: str) -> tuple[_Reader, Any]:
        if where != str(path) and not path.is_file():
            raise BadInput(f"{where}: there is no file {path}", fix="Paths start at the file that names them.")
        data = load_yaml(read_text(path), str(path))
        if path.resolve() in self.files:
            raise BadInput(f"{where}: {path} imports itself", fix="Remove the loop.")
        return _Reader(self.tasks, path.parent, (*self.files, path.resolve())), data

    def path(self, name: Any, where: str) -> Path:
        if isinstance(name, Source) or not isinstance(name, str):
            raise BadInput(f"{where}: expected the name of a file, without templates", fix="Write the path out.")
        return self.folder / name

    def playbook(self, path: Path, where: str, outer: Settings) -> list[Play]:
        reader, data = self.open(path, where)
        if not data:
            raise BadInput(f"{path}: there are no plays in it", fix="Start one with '- hosts: all'.")
        return reader.plays(data, f"{path}:1", outer)

    def plays(self, data: Any, where: str, outer: Settings) -> list[Play]:
        plays = []
        for entry in _entries(data, where, "plays"):
            if key := _key(entry, "import_playbook"):
                refuse_unknown(entry, (key, "name", "tags", "vars", "when"), "keyword of import_playbook")
                plays += self.playbook(self.path(entry[key], entry.at(key)), entry.at(key), _inherit(outer, entry))
            else:
                plays.append(self.play(entry, outer))
        return plays

    def play(self, data: Map, outer: Settings) -> Play:
        refuse_unknown(data, PLAY_KEYWORDS, "play keyword")
        if not data.get("hosts"):
            raise BadInput(f"{data.where}: the play has no 'hosts'", fix="Add 'hosts: all' or a pattern.")
        settings = _inherit(outer, data)
        variables = {**settings.vars, **outer.vars}
        for name in as_list(data.get("vars_files")):
            path = self.path(name, data.at("vars_files"))
            variables.update(_variables(self.open(path, data.at("vars_files"))[1], str(path)))
        settings = replace(settings, vars=variables)
        templating.check([data["hosts"], data.get("serial")])
        if "{{" not in str(data.get("serial")):
            batch_sizes(data.get("serial"), 1, data.at("serial"))

        steps: Steps = ()
        if "setup" in self.tasks and boolean(data.get("gather_facts", True), data.at("gather_facts")):
            gathering = replace(settings, tags=settings.tags if data.get("tags") else ("always",), run_once=False)
            steps = (Step("Gathering Facts", data.where, self.folder, gathering, self.tasks["setup"]),)
        flush = Step("", data.where, self.folder, Settings(tags=("always",)), None)
        for section in _SECTIONS:
            steps += (*self.steps(data, section, settings), flush)
        handlers = tuple(walk(self.steps(data, "handlers", settings)))
        _check_handlers(steps, handlers)
        name = data.get("name") or ",".join(map(str, as_list(data["hosts"])))
        folder = self.folder.absolute()
        return Play(name, data.at("hosts"), folder, data["hosts"], settings, steps, handlers, data.get("serial"))

    def steps(self, data: Map, key: str, outer: Settings) -> Steps:
        return tuple(self.step(entry, outer) for entry in _entries(data.get(key), data.at(key), "tasks"))

    def step(self, data: Map, outer: Settings) -> Step | Block:
        if "block" in data:
            refuse_unknown(data, (*_INHERITED, "block", "rescue", "always"), "block keyword")
            settings = _inherit(outer, data)
            return Block(*(self.steps(data, part, settings) for part in ("block", "rescue", "always")))
        if key := _key(data, "import_tasks"):
            refuse_unknown(data, (*_INHERITED, key), "keyword of import_tasks")
            name = data[key]["file"] if isinstance(data[key], Map) and list(data[key]) == ["file"] else data[key]
            path, settings = self.path(name, data.at(key)), _inherit(outer, data)
            reader, entries = self.open(path, data.at(key))
            return Block(tuple(reader.step(entry, settings) for entry in _entries(entries, f"{path}:1", "tasks")))
        if key := _key(data, "meta"):
            refuse_unknown(data, (key, "name", "when", "tags"), "keyword of meta")
            if data[key] != "flush_handlers":
                raise BadInput(f"{data.at(key)}: meta: '{data[key]}' is not supported", fix="Only flush_handlers is.")
            return Step("", data.where, self.folder, _inherit(outer, data), None)
        return self.task(data, outer)

    def task(self, data: Map, outer: Settings) -> Step:
        keys = [key for key in data if _short(key) in self.tasks]
        refuse_unknown(data, (*TASK_KEYWORDS, *keys, *self.tasks, "import_tasks"), "task or keyword")
        if len(keys) != 1:
            found = " and ".join(keys) or "none"
            raise BadInput(f"{data.where}: expected one task here, found {found}", fix="Start each task with '- '.")
        key = keys[0]
        task = self.tasks[_short(key)]
        args = parse_options(key, task, data, key)
        templating.check([args, *(data.get(word) for word in ("name", "loop", "with_items", "retries", "delay"))])
        if task.validate:
            try:
                task.validate(args, self.folder)
            except FleetError as error:
                raise BadInput(f"{data.at(key)}: {error.message}", fix=error.fix) from None
        _check_task_keywords(data)
        conditions: dict[str, Any] = {word: _conditions(data, word) for word in _CONDITIONS}
        return Step(
            name=data["name"] if isinstance(data.get("name"), str) else str(data.get("name") or key),
            where=data.at(key),
            folder=self.folder.absolute(),
            settings=_inherit(outer, data),
            task=task,
            action=_short(key),
            args=args,
            loop=data.get("loop", data.get("with_items")),
            flatten="with_items" in data,
            loop_control=data.get("loop_control") or {},
            register=data.get("register"),
            retries=data.get("retries"),
            delay=data.get("delay", 5),
            listen=tuple(as_list(data.get("listen"))),
            **conditions,
        )


def _short(key: Any) -> str:
    if key == "ansible.posix.sysctl":
        return "sysctl"
    return str(key).removeprefix("ansible.builtin.")


def _key(data: Map, name: str) -> str | None:
    return next((key for key in data if _short(key) == name), None)


def _entries(data: Any, where: str, what: str) -> list[Map]:
    if data is not None and not (isinstance(data, list) and all(isinstance(entry, Map) for entry in data)):
        fix = lookalike(str(data)) or "Start each with '- ', then 'key: value'."
        raise BadInput(f"{where}: expected a list of {what}", fix=fix)
    return data or []


def _variables(data: Any, where: str, connecting: bool = False) -> Map:
    if data is not None and not isinstance(data, Map):
        raise BadInput(f"{where}: expected a map of variables", fix="Write one 'name: value' a line.")
    variables = checked(data or Map(where))
    reserved = sorted(variables.keys() & {*SSH_VARIABLES, "ansible_connection", "ansible_become"})
    if reserved and not connecting:
        name = reserved[0]
        raise BadInput(f"{variables.at(name)}: {name} is not supported in a playbook", fix="Set it in the inventory.")
    templating.check(variables)
    return variables


def _conditions(data: Map, key: str) -> tuple[Any, ...]:
    for value in as_list(data.get(key)):
        if not isinstance(value, str | bool):
            raise BadInput(f"{data.at(key)}: {key} takes expressions, not {value!r}", fix="Quote the whole of it.")
    return tuple(templating.expression(value, data.at(key)) for value in as_list(data.get(key)))


def _inherit(outer: Settings, data: Map) -> Settings:
    if data.get("become_user", "root") != "root":
        raise BadInput(
            f"{data.at('become_user')}: only root is supported as become_user", fix="Use `runuser` in shell."
        )
    own = {key: data[key] for key in (*_SWITCHES, "delegate_to") if data.get(key) is not None}
    for key in own.keys() & _SWITCHES:
        if not isinstance(own[key], Source):
            own[key] = boolean(own[key], data.at(key))
    if "notify" in data:
        own["notify"] = tuple(as_list(data["notify"]))
    environment, tags = as_list(data.get("environment")), as_list(data.get("tags"))
    if not all(isinstance(part, Map | Source) for part in environment):
        raise BadInput(f"{data.at('environment')}: environment must be a map", fix="Write one 'NAME: value' a line.")
    if any(isinstance(tag, Source) for tag in tags):
        raise BadInput(f"{data.at('tags')}: templates in tags are not supported", fix="Write the tag out.")
    templating.check([own, environment, data.get("name")])
    return replace(
        outer,
        when=outer.when + _conditions(data, "when"),
        tags=outer.tags + tuple(word.strip() for tag in tags for word in str(tag).split(",")),
        vars={**outer.vars, **_variables(data.get("vars"), data.at("vars"))},
        environment=(*outer.environment, *environment),
        **own,
    )


def _check_task_keywords(data: Map) -> None:
    if "loop" in data and ("with_items" in data or not isinstance(data["loop"], list | Source)):
        raise BadInput(f"{data.at('loop')}: a task takes one loop, over a list", fix='Write a list, or "{{ name }}".')
    for key in ("retries", "delay"):
        if not isinstance(data.get(key, 0), Source) and not str(data.get(key, 0)).replace(".", "", 1).isdecimal():
            raise BadInput(f"{data.at(key)}: {key} must be a number", fix="Write it without a unit.")
    control = _variables(data.get("loop_control"), data.at("loop_control"))
    refuse_unknown(control, ("loop_var", "index_var", "label"), "option of loop_control")
    for owner, key in ((data, "register"), (control, "loop_var"), (control, "index_var")):
        if not (isinstance(name := owner.get(key, key), str) and name.isidentifier()):
            raise BadInput(f"{owner.at(key)}: {key} needs a variable's name", fix="Use letters, digits and _.")


def _check_handlers(steps: Steps, handlers: tuple[Step, ...]) -> None:
    known = [name for handler in handlers for name in (handler.name, *handler.listen)]
    for handler in handlers:
        if handler.task is None or any(isinstance(name, Source) for name in (handler.name, *handler.listen)):
            raise BadInput(f"{handler.where}: a handler must be a task with a plain name", fix="Write the name out.")
    for step in walk(steps + handlers):
        for name in step.settings.notify:
            if name not in known and not isinstance(name, Source):
                raise BadInput(f"{step.where}: there is no handler '{name}'", fix=suggest(str(name), known))
