"""Runs one module on one host, and turns its answer into a task's result."""

from __future__ import annotations

import difflib
import functools
import json
import re
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from fleet import assets
from fleet.errors import Failed
from fleet.events import Event
from fleet.playbook.options import as_list
from fleet.playbook.task import Call, Result
from fleet.remote.builtin import modules
from fleet.remote.builtin.types import ModuleRun
from fleet.tasks.builtin.jobs import run_as_job, with_lines
from fleet.tasks.modules.finding import Module, core_folder, parts_of

_RUNNER = "builtin.module_runner"
_SPECIAL_FILE_SYSTEMS = ["fuse", "nfs", "vboxsf", "ramfs", "9p", "vfat"]
# A module is another's program. It must not set what only the runner sets.
_OWN_KEYS = ("unreachable", "invocation", "exception")

_sent: weakref.WeakKeyDictionary[object, set[str]] = weakref.WeakKeyDictionary()  # the parts that each helper has
_lock = threading.Lock()


def run_module(call: Call, module: Module, args: Mapping[str, Any]) -> Result:
    python = str(call.python() or "auto")
    request = ModuleRun(
        package=module.package,
        python="" if python.startswith("auto") else python,
        arguments=json.dumps({"ANSIBLE_MODULE_ARGS": {**args, **_settings(call, module)}}, default=str),
        env=dict(call.environment),
        oldest_python=_oldest_python(),
    )
    parts = {_RUNNER: {modules.RUNNER: assets.remote_source(_RUNNER).encode()}, **parts_of(module)}
    if call.async_seconds:
        return _shaped(call, run_as_job(call, modules.run, request, list(parts.values())))
    caller = call.connect()
    with _lock:
        sent = _sent.setdefault(caller, set())
    lacking = [name for name in parts if name not in sent]
    answer = caller.call(modules.run, request, [parts[name] for name in lacking])
    sent.update(lacking)
    return _shaped(call, answer)


def _settings(call: Call, module: Module) -> dict[str, Any]:
    return {
        "_ansible_check_mode": call.check,
        "_ansible_diff": call.diff,
        "_ansible_no_log": call.no_log,
        "_ansible_module_name": module.name,
        "_ansible_version": _stated("release.py", r"__version__ = '(.*)'"),
        "_ansible_selinux_special_fs": _SPECIAL_FILE_SYSTEMS,
    }


def _oldest_python() -> list[int]:
    return [3, int(_stated("module_utils/basic.py", r"_PY_MIN = \(3, (\d+)\)") or 0)]


@functools.cache
def _stated(file: str, pattern: str) -> str:
    core = core_folder()
    if core is None:
        raise Failed("ansible-core has gone")
    found = re.search(pattern, (core / file).read_text(encoding="utf-8"))
    return found[1] if found else ""


def _shaped(call: Call, answer: Mapping[str, Any]) -> Result:
    result = {key: value for key, value in answer.items() if key not in _OWN_KEYS and not key.startswith("_")}
    result.pop("deprecations", None)  # they are about Ansible's next release
    for warning in as_list(result.pop("warnings", None)):
        text = (warning.get("event") or warning).get("msg") if isinstance(warning, dict) else warning
        if not call.no_log:
            call.emit(Event("warning", text=f"{call.host}: {text}", host=call.host))
    result.setdefault("failed", result.get("rc") not in (None, 0, "0"))
    diffs = as_list(result.pop("diff", None))
    if call.diff and result.get("changed") and (text := "\n".join(filter(None, map(_as_text, diffs)))):
        result["diff"] = text
    return with_lines(result)


def _as_text(diff: Any) -> str:
    if not isinstance(diff, dict):
        return ""
    if diff.get("prepared"):
        return str(diff["prepared"]).rstrip()
    sides = [diff.get(side) or "" for side in ("before", "after")]
    before, after = (one if isinstance(one, str) else json.dumps(one, indent=4, sort_keys=True) for one in sides)
    old, new = (f"{side}: {diff.get(f'{side}_header', '')}".removesuffix(": ") for side in ("before", "after"))
    return "\n".join(difflib.unified_diff(before.splitlines(), after.splitlines(), old, new, lineterm=""))
