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
from fleet.tasks.builtin.jobs import run_as_job, with_lines

if TYPE_CHECKING:
    from fleet.remote.builtin.types import CommandOptions

_GUARDS = ("chdir", "creates", "removes")


def _command(call: Call) -> Result:
    argv = call.args.get("argv") or _words(call.args.get("cmd", ""))
    if not argv or not isinstance(argv, list):
        raise Failed("command needs some text, or a list as argv")
    argv = [str(word) for word in argv]
    done = _run(call, argv, expand=True)
    if done.get("rc") == 127 and done["stderr"] == f"{argv[0]}: command not found":
        # Ansible reports a missing program in this way.
        missing = {**done, "rc": errno.ENOENT, "changed": False, "msg": done["stderr"], "stderr": ""}
        return {"cmd": shlex.join(argv), **with_lines(missing)}
    return {"cmd": argv, **with_lines(done)}


def _shell(call: Call) -> Result:
    text = str(call.args["cmd"])
    return {"cmd": text, **with_lines(_run(call, [call.args.get("executable", "/bin/sh"), "-c", text]))}


def _raw(call: Call) -> Result:
    text = str(call.args["cmd"])
    return with_lines(_run(call, [call.args.get("executable", "/bin/sh"), "-c", text], strip=False))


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
    return with_lines(dict(done)) if done["changed"] else {"changed": False, "skipped": True, "msg": done["msg"]}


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


def _run(call: Call, argv: list[str], expand: bool = False, strip: bool = True) -> Result:
    chdir, options = text_of(call, "chdir"), _options(call)
    if call.async_seconds:
        return run_as_job(call, commands.run, argv, chdir, options, expand, strip)
    return dict(call.connect().call(commands.run, argv=argv, chdir=chdir, options=options, expand=expand, strip=strip))


def _one_command(args: Mapping[str, Any], folder: Path) -> None:
    if bool(args.get("cmd")) == bool(args.get("argv")):
        raise BadInput("command needs either some text or argv", fix="Give exactly one.")


COMMAND = Task(
    _command,
    options=("cmd", "argv", "stdin", *_GUARDS),
    free_form="cmd",
    validate=_one_command,
    can_detach=True,
    module="ansible.builtin.command",
)
SHELL = Task(
    _shell,
    options=("cmd", "executable", "stdin", *_GUARDS),
    required=("cmd",),
    free_form="cmd",
    can_detach=True,
    module="ansible.builtin.shell",
)
RAW = Task(_raw, options=("cmd", "executable"), required=("cmd",), free_form="cmd")
SCRIPT = Task(_script, options=("cmd", "executable", *_GUARDS), required=("cmd",), free_form="cmd")
