"""command, shell and script."""

from __future__ import annotations

import errno
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet.errors import BadInput, Failed
from fleet.playbook.task import Call, Result, Task
from fleet.remote.builtin import commands
from fleet.tasks.builtin.copying import local_file, on_controller
from fleet.tasks.builtin.files import text_of

if TYPE_CHECKING:
    from fleet.remote.builtin.types import CommandOptions, CommandResult

_GUARDS = ("chdir", "creates", "removes")


def _command(call: Call) -> Result:
    argv = call.args.get("argv") or _words(call.args.get("cmd", ""))
    if not argv or not isinstance(argv, list):
        raise Failed("command needs some text, or a list as argv")
    argv = [str(word) for word in argv]
    done = _run(call, argv, expand=True)
    if done["rc"] == 127 and done["stderr"] == f"{argv[0]}: command not found":
        # Ansible reports a missing program in this way.
        missing: CommandResult = {**done, "rc": errno.ENOENT, "changed": False, "msg": done["stderr"], "stderr": ""}
        return {"cmd": shlex.join(argv), **_with_lines(missing)}
    return {"cmd": argv, **_with_lines(done)}


def _shell(call: Call) -> Result:
    text = str(call.args["cmd"])
    return {"cmd": text, **_with_lines(_run(call, [call.args.get("executable", "/bin/sh"), "-c", text]))}


def _script(call: Call) -> Result:
    name, *arguments = _words(call.args["cmd"]) or [""]
    with on_controller(), local_file(call, "files", name).open("rb") as file:
        script = file.read()
    done = call.connect().call(
        commands.script,
        text=script,
        name=Path(name).name,
        executable=text_of(call, "executable"),
        argv=arguments,
        chdir=text_of(call, "chdir"),
        options=_options(call),
    )
    return _with_lines(done) if done["changed"] else {"changed": False, "skipped": True, "msg": done["msg"]}


def _words(text: object) -> list[str]:
    try:
        return shlex.split(str(text))
    except ValueError as error:
        raise Failed(f"cannot split the command into words: {str(error).lower()}", fix="Check its quotes.") from None


def _options(call: Call) -> CommandOptions:
    return {
        "env": dict(call.environment),
        "check": call.check,
        "creates": text_of(call, "creates"),
        "removes": text_of(call, "removes"),
        "stdin": f"{call.args['stdin']}\n" if "stdin" in call.args else "",
    }


def _run(call: Call, argv: list[str], expand: bool = False) -> CommandResult:
    done = call.connect().call(
        commands.run, argv=argv, chdir=text_of(call, "chdir"), options=_options(call), expand=expand
    )
    return {**done, "stdout": done["stdout"].rstrip("\r\n"), "stderr": done["stderr"].rstrip("\r\n")}


def _with_lines(done: CommandResult) -> Result:
    return {**done, "stdout_lines": done["stdout"].splitlines(), "stderr_lines": done["stderr"].splitlines()}


def _one_command(args: Mapping[str, Any], folder: Path) -> None:
    if bool(args.get("cmd")) == bool(args.get("argv")):
        raise BadInput("command needs either some text or argv", fix="Give exactly one.")


COMMAND = Task(_command, options=("cmd", "argv", "stdin", *_GUARDS), free_form="cmd", validate=_one_command)
SHELL = Task(_shell, options=("cmd", "executable", "stdin", *_GUARDS), required=("cmd",), free_form="cmd")
SCRIPT = Task(_script, options=("cmd", "executable", *_GUARDS), required=("cmd",), free_form="cmd")
