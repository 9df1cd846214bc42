"""assert, debug, fail and set_fact: the tasks that never reach a host."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, Failed
from fleet.playbook.task import Call, Result, Task
from fleet.playbook.templating import holds, render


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
    if not call.args.get("var"):
        message = call.args.get("msg", "Hello world!")
        return {"msg": message, "_shown": message if isinstance(message, str) else _json(message)}
    text, expression = call.args["var"][0]
    try:
        value = render(expression, call.variables)
    except Failed as error:
        value = f"<< {error.message} >>"
    return {text: value, "_shown": f"{text}: {_json(value)}"}


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str, skipkeys=True)


def _one_subject(args: Mapping[str, Any], folder: Path) -> None:
    if "msg" in args and "var" in args:
        raise BadInput("debug takes msg or var, not both", fix="Keep one.")


def _names(args: Mapping[str, Any], folder: Path) -> None:
    for name in args:
        if name == "cacheable" or not (str(name).isidentifier() or "{{" in str(name)):
            raise BadInput(f"set_fact cannot set '{name}'", fix="Name variables with letters, digits and _.")


ASSERT = Task(
    _assert,
    options=("that", "fail_msg", "success_msg", "quiet"),
    required=("that",),
    flags=("quiet",),
    aliases={"msg": "fail_msg"},
    expressions=("that",),
)
DEBUG = Task(_debug, options=("msg", "var"), expressions=("var",), validate=_one_subject)
FAIL = Task(lambda call: {"failed": True, "msg": call.args.get("msg", "Failed as requested from task")}, ("msg",))
SET_FACT = Task(lambda call: {"ansible_facts": dict(call.args)}, any_option=True, validate=_names)
