"""The keywords of plays, roles, blocks and tasks: which there are, and what each may hold."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fleet.errors import BadInput, suggest
from fleet.inventory.ansible_yaml import Map, Source
from fleet.inventory.document import lookalike
from fleet.playbook import templating
from fleet.playbook.lookups import LOOKUPS
from fleet.playbook.model import Settings
from fleet.playbook.options import as_list, boolean, refuse_unknown
from fleet.playbook.task import Task
from fleet.playbook.variables import variables_in

_SWITCHES = ("any_errors_fatal", "become", "check_mode", "diff", "ignore_errors", "no_log", "run_once")
_WORDS = {"become_method": ("sudo",), "connection": ("local", "ssh", "smart"), "strategy": ("linear", "free")}
_SHARED = (
    *("name", "tags", "vars", "environment", "collections", "module_defaults", "throttle"),
    *("become_user", "become_method", "connection", *_SWITCHES),
)
INHERITED = (*_SHARED, "when", "notify", "delegate_to", "delegate_facts")
CONDITIONS = ("until", "changed_when", "failed_when")
LOOPS = ("loop", *(f"with_{name}" for name in LOOKUPS))
PLAY_KEYWORDS = (
    *_SHARED,
    *("hosts", "gather_facts", "serial", "vars_files", "remote_user", "strategy"),
    *("force_handlers", "max_fail_percentage", "pre_tasks", "roles", "tasks", "post_tasks", "handlers"),
)
TASK_KEYWORDS = (
    *INHERITED,
    *CONDITIONS,
    *LOOPS,
    *("args", "loop_control", "register", "retries", "delay", "listen", "async", "poll"),
)
# These act on the include itself. Others reach its tasks through `apply`, or through a block around it.
INCLUDE_KEYWORDS = (
    *("name", "tags", "vars", "when", "args", "collections", "loop_control", "register", "listen"),
    *("ignore_errors", "no_log", "run_once", *LOOPS),
)
# Ansible has these too. They must not be taken for the name of a module, or for a role's parameter.
UNSUPPORTED = ("become_exe", "become_flags", "debugger", "ignore_unreachable", "port", "remote_user", "timeout")

ROLE_FILES = ("tasks_from", "vars_from", "defaults_from", "handlers_from")
_ROLE_FLAGS = ("allow_duplicates", "public", "rolespec_validate")
# The options of imports and includes, in the form that a task has. These are never run.
FILE_OPTIONS = Task(lambda call: {}, ("file",), ("file",), free_form="file")
ROLE_OPTIONS = Task(
    lambda call: {}, ("name", *ROLE_FILES, *_ROLE_FLAGS), ("name",), flags=_ROLE_FLAGS, aliases={"role": "name"}
)


def short(key: Any) -> str:
    if key == "ansible.posix.sysctl":
        return "sysctl"
    return str(key).removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")


def key_for(data: Map, *names: str) -> str | None:
    return next((key for key in data if short(key) in names), None)


def entries(data: Any, where: str, what: str) -> list[Map]:
    if data is not None and not (isinstance(data, list) and all(isinstance(entry, Map) for entry in data)):
        fix = lookalike(str(data)) or "Start each with '- ', then 'key: value'."
        raise BadInput(f"{where}: expected a list of {what}", fix=fix)
    return data or []


def conditions(data: Map, key: str) -> tuple[Any, ...]:
    for value in as_list(data.get(key)):
        if not isinstance(value, str | bool):
            raise BadInput(f"{data.at(key)}: {key} takes expressions, not {value!r}", fix="Quote the whole of it.")
    return tuple(templating.expression(value, data.at(key)) for value in as_list(data.get(key)))


def inherit(outer: Settings, data: Map) -> Settings:
    for key, known in _WORDS.items():
        if data.get(key) is not None and short(data[key]) not in known:
            raise BadInput(f"{data.at(key)}: {key}: '{data[key]}' is not supported", fix=suggest("", known))
    plain = ("become_user", "connection", "delegate_to", "throttle")
    own = {key: data[key] for key in (*_SWITCHES, "delegate_facts", *plain) if data.get(key) is not None}
    for key in own.keys() - plain:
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
    require_numbers(data, "throttle")
    return replace(
        outer,
        when=outer.when + conditions(data, "when"),
        tags=outer.tags + tuple(word.strip() for tag in tags for word in str(tag).split(",")),
        vars={**outer.vars, **variables_in(data.get("vars"), data.at("vars"))},
        collections=(*map(str, as_list(data.get("collections"))), *outer.collections),
        module_defaults={**outer.module_defaults, **_module_defaults(data)},
        environment=(*outer.environment, *environment),
        **own,
    )


def _module_defaults(data: Map) -> dict[str, Map]:
    where = data.at("module_defaults")
    found = variables_in(data.get("module_defaults"), where)
    for name in found:
        if str(name).startswith("group/"):
            raise BadInput(f"{where}: groups of modules are not supported", fix="Name each module.")
    return {short(name): variables_in(options, where) for name, options in found.items()}


def require_numbers(data: Map, *keys: str) -> None:
    for key in keys:
        if not isinstance(data.get(key, 0), Source) and not str(data.get(key, 0)).replace(".", "", 1).isdecimal():
            raise BadInput(f"{data.at(key)}: {key} must be a number", fix="Write it without a unit.")


def task_fields(data: Map) -> dict[str, Any]:
    """The fields of a Step that come from the task's own keywords."""
    loop, *others = [key for key in data if key in LOOPS] or ["loop"]
    if others or not isinstance(data.get("loop", []), list | Source):
        raise BadInput(f"{data.at(loop)}: a task takes one loop, over a list", fix='Write a list, or "{{ name }}".')
    require_numbers(data, "retries", "delay", "async", "poll")
    control = variables_in(data.get("loop_control"), data.at("loop_control"))
    refuse_unknown(control, ("loop_var", "index_var", "label", "pause", "extended"), "option of loop_control")
    require_numbers(control, "pause")
    for owner, key in ((data, "register"), (control, "loop_var"), (control, "index_var")):
        if not (isinstance(name := owner.get(key, key), str) and name.isidentifier()):
            raise BadInput(f"{owner.at(key)}: {key} needs a variable's name", fix="Use letters, digits and _.")
    templating.check([data.get(word) for word in (loop, "retries", "delay", "async", "poll")])
    return {
        "loop": data.get(loop),
        "lookup": loop.removeprefix("with_") if loop != "loop" else "",
        "loop_control": control,
        "register": data.get("register"),
        "retries": data.get("retries"),
        "delay": data.get("delay", 5),
        "listen": tuple(as_list(data.get("listen"))),
        "async_seconds": data.get("async", 0),
        "poll": data.get("poll", 15),
        **{word: conditions(data, word) for word in CONDITIONS},
    }
