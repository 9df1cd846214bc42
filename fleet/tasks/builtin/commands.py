"""command, shell and script."""

from __future__ import annotations

import errno
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, Failed
from fleet.playbook.task import Call, Result, Task
from fleet.tasks.builtin.transfer import local_file, reading

_GUARDS = ("chdir", "creates", "removes")


def _command(call: Call) -> Result:
    argv = call.args.get("argv") or _words(call.args.get("cmd", ""))
    if not argv or not isinstance(argv, list):
        raise Failed("command needs some text, or a list as argv")
    argv = [str(word) for word in argv]
    result = {"cmd": argv, **_run(call, argv, expand=True)}
    if result["rc"] == 127 and result["stderr"] == f"{argv[0]}: command not found":  # Ansible's words for it
        result.update(cmd=shlex.join(argv), rc=errno.ENOENT, changed=False, msg=result["stderr"])
        result.update(stderr="", stderr_lines=[])
    return result


def _shell(call: Call) -> Result:
    text = str(call.args["cmd"])
    return {"cmd": text, **_run(call, [call.args.get("executable", "/bin/sh"), "-c", text])}


def _script(call: Call) -> Result:
    name, *arguments = _words(call.args["cmd"]) or [""]
    with reading(local_file(call, "files", name)) as file:
        script = file.read()
    result = _run(
        call, arguments, "script", text=script, name=Path(name).name, executable=call.args.get("executable", "")
    )
    return result if result["changed"] else {"changed": False, "skipped": True, "msg": result["msg"]}


def _words(text: Any) -> list[str]:
    try:
        return shlex.split(str(text))
    except ValueError as error:
        raise Failed(f"cannot split the command into words: {str(error).lower()}", fix="Check its quotes.") from None


def _run(call: Call, argv: list[str], function: str = "run", **options: Any) -> Result:
    options.update({key: str(call.args[key]) for key in _GUARDS if key in call.args})
    if "stdin" in call.args:
        options["stdin"] = f"{call.args['stdin']}\n"
    result: Result = call.connect().call(
        f"builtin.commands.{function}", argv=argv, env=call.environment, check=call.check, **options
    )
    for stream in ("stdout", "stderr"):
        if function == "run":
            result[stream] = result[stream].rstrip("\r\n")
        result[f"{stream}_lines"] = result[stream].splitlines()
    return result


def _one_command(args: Mapping[str, Any], folder: Path) -> None:
    if bool(args.get("cmd")) == bool(args.get("argv")):
        raise BadInput("command needs either some text or argv", fix="Give exactly one.")


COMMAND = Task(_command, options=("cmd", "argv", "stdin", *_GUARDS), free_form="cmd", validate=_one_command)
SHELL = Task(_shell, options=("cmd", "executable", "stdin", *_GUARDS), required=("cmd",), free_form="cmd")
SCRIPT = Task(_script, options=("cmd", "executable", *_GUARDS), required=("cmd",), free_form="cmd")
