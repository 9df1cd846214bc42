"""assert, debug, fail, set_fact and include_vars: the tasks that never reach a host."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, Failed
from fleet.playbook.task import Call, Result, Task
from fleet.playbook.templating import holds, render
from fleet.playbook.variables import merged, read_variables
from fleet.tasks.builtin.copying import local_file
from fleet.tasks.builtin.files import number_of


def _assert(call: Call) -> Result:
    for text, condition in call.args["that"]:
        if not holds(condition, call.variables):
            message = call.args.get("fail_msg", "Assertion failed")
            return {"failed": True, "assertion": text, "evaluated_to": False, "msg": message}
    return {
        "msg": call.args.get("success_msg", "All assertions passed"),
        "_shown": "" if call.args.get("quiet") else None,
    }


def _debug(call: Call) -> Result:
    if number_of(call, "verbosity", 0):
        return {"skipped": True, "skipped_reason": "Verbosity threshold not met."}
    if not call.args.get("var"):
        message = call.args.get("msg", "Hello world!")
        return {"msg": message, "_shown": message if isinstance(message, str) else _json(message)}
    text, expression = call.args["var"][0]
    try:
        value = render(expression, call.variables)
    except Failed as error:
        value = f"<< {error.message} >>"
    return {text: value, "_shown": f"{text}: {_json(value)}"}


def _set_fact(call: Call) -> Result:
    """There is no cache of facts, so `cacheable` has nothing to do."""
    return {"ansible_facts": {name: value for name, value in call.args.items() if name != "cacheable"}}


def _include_vars(call: Call) -> Result:
    if call.args.get("dir"):
        folder = local_file(call, "vars", str(call.args["dir"]))
        paths = sorted(path for path in folder.rglob("*") if path.suffix in (".yml", ".yaml", ".json"))
    else:
        paths = [local_file(call, "vars", str(call.args.get("file")))]
    found = merged(map(read_variables, paths))
    return {
        "ansible_facts": {str(call.args["name"]): found} if call.args.get("name") else found,
        "ansible_included_var_files": list(map(str, paths)),
    }


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str, skipkeys=True)


def _one_subject(args: Mapping[str, Any], folder: Path) -> None:
    if "msg" in args and "var" in args:
        raise BadInput("debug takes msg or var, not both", fix="Keep one.")


def _names(args: Mapping[str, Any], folder: Path) -> None:
    for name in args:
        if not (str(name).isidentifier() or "{{" in str(name)):
            raise BadInput(f"set_fact cannot set '{name}'", fix="Name variables with letters, digits and _.")


ASSERT = Task(
    _assert,
    options=("that", "fail_msg", "success_msg", "quiet"),
    required=("that",),
    flags=("quiet",),
    aliases={"msg": "fail_msg"},
    expressions=("that",),
)
DEBUG = Task(_debug, options=("msg", "var", "verbosity"), expressions=("var",), validate=_one_subject)
FAIL = Task(lambda call: {"failed": True, "msg": call.args.get("msg", "Failed as requested from task")}, ("msg",))
SET_FACT = Task(_set_fact, any_option=True, validate=_names, learns="set_fact and register")
INCLUDE_VARS = Task(_include_vars, options=("file", "dir", "name"), free_form="file", learns="include_vars")
