"""Runs Ansible's modules. Their files stay in a private folder until the helper ends."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading

from fleet.remote import shell
from fleet.remote.channel import helper
from fleet.remote.channel.calls import Problem
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Mapping, Sequence

    from fleet.remote.builtin.types import ModuleRun

RUNNER = "module_runner.py"

_folders: list[str] = []  # at most one
_idle: dict[str, list[shell.Job]] = {}  # runners, by their Python
_lock = threading.Lock()


def _folder() -> str:
    with _lock:
        if not _folders:
            _folders.append(tempfile.mkdtemp(prefix="fleet-modules-"))
            helper.at_exit(lambda: shutil.rmtree(_folders.pop(), ignore_errors=True))
        return _folders[0]


@work("making a temporary folder")
def scratch_folder() -> str:
    return tempfile.mkdtemp(dir=_folder())


@work("removing a temporary folder", limit="slow")
def remove_scratch(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@work("running the task's module", limit=None)
def run(request: ModuleRun, parts: Sequence[Mapping[str, bytes]]) -> dict[str, Any]:
    """`parts` are the files that this helper has not had yet."""
    folder, python = _folder(), request["python"] or sys.executable
    with _lock:
        for files in parts:
            _install(folder, files)
        runner = _idle[python].pop() if _idle.get(python) else None
    runner = runner or _start_runner(folder, python, request["oldest_python"])
    assert runner.stdin and runner.stdout
    runner.stdin.write(json.dumps(request).encode() + b"\n")
    runner.stdin.flush()
    line = runner.stdout.readline()
    if not line:
        raise Problem(f"{python} ended while it ran the module", "Run it again.")
    with _lock:
        _idle.setdefault(python, []).append(runner)
    done = json.loads(line)
    return _answer_in(done["stdout"]) or {
        "failed": True,
        "msg": f"the module gave no answer: {''.join(done['stderr'].strip().splitlines()[-1:])}",
        "rc": done["rc"],
        "module_stdout": done["stdout"],
        "module_stderr": done["stderr"],
    }


def _install(folder: str, files: Mapping[str, bytes]) -> None:
    """Every folder becomes a package, so that an Ansible that the host has installed is not used instead."""
    for name, content in files.items():
        path = os.path.join(folder, name)
        if not os.path.exists(path) or _differs(path, content):  # another task may be importing it
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(content)
    packages = {name.rsplit("/", up)[0] for name in files for up in range(1, name.count("/") + 1)}
    for package in packages:
        open(os.path.join(folder, package, "__init__.py"), "a").close()


def _differs(path: str, content: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read() != content


def _start_runner(folder: str, python: str, oldest: list[int]) -> shell.Job:
    argv = [*python.split(), os.path.join(folder, RUNNER), *map(str, oldest)]
    try:
        runner = shell.start(argv, bufsize=-1, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise Problem(f"cannot start {python}: {error.strerror}", "Check ansible_python_interpreter.") from None
    assert runner.stdout
    said = []
    for line in runner.stdout:
        if line == b"ready\n":
            return runner
        said.append(line.decode(errors="replace").strip())
    fix = (
        "Install a newer Python on the host, and name it in ansible_python_interpreter. Or install an older "
        "Ansible beside fleet: ansible==10.* runs on Python 3.7, and ansible==12.* on 3.8."
    )
    raise Problem(f"{python} cannot run the modules of this ansible-core: {''.join(said[-1:])}", fix)


def _answer_in(output: str) -> dict[str, Any] | None:
    """What a module has started may print before or after the answer."""
    for line in reversed(output.split("\n")):
        if line.startswith("{"):
            try:
                return dict(json.JSONDecoder().raw_decode(output, output.rindex(line))[0])
            except ValueError:
                continue
    return None
