"""A module as a task. A few have a part that Ansible runs on the controller, and that part is done here."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from fleet.errors import BadInput, Failed
from fleet.playbook.options import boolean
from fleet.playbook.task import Call, ModuleSearch, Result, Task
from fleet.playbook.templating import JINJA_OPTIONS
from fleet.remote.builtin import files, modules, system
from fleet.tasks.builtin import copying
from fleet.tasks.builtin.files import ATTRIBUTES
from fleet.tasks.modules.documentation import options_of
from fleet.tasks.modules.finding import BUILTIN, Module, find
from fleet.tasks.modules.running import run_module

_NOT_FOR_SYSTEMD = ("pattern", "runlevel", "sleep", "arguments", "args")
_INSTEAD = {
    "ansible.posix.synchronize": "Use copy, which sends only the files that differ, or fetch.",
    **dict.fromkeys(("add_host", "group_by"), "Name the hosts and groups in the inventory, or use `when`."),
}


def task_for(search: ModuleSearch) -> Task:
    module = _found(search)
    name = module.name.removeprefix(f"{BUILTIN}.")
    if module.has_action and name not in _SHIMS and not name.startswith("kubernetes.core."):
        raise BadInput(
            f"'{search.name}' runs on Ansible's controller, and fleet does not have it",
            fix=_INSTEAD.get(name, "Do it with other tasks. docs/playbooks.md lists those that work."),
        )
    options = None if name in ("package", "service") else options_of(module)  # those pass any option on
    is_command = name in ("command", "shell")
    return Task(
        partial(_SHIMS.get(name, _plain), module),
        options=tuple(option for option in options or () if option not in _for_the_controller(name)),
        any_option=options is None,
        free_form="cmd" if is_command else "",
        can_detach=name not in ("copy", "template", "unarchive"),
    )


def _for_the_controller(name: str) -> tuple[str, ...]:
    """The options that Ansible's controller carries out, and that no shim here does."""
    if name.startswith("kubernetes.core."):
        return ("template",)
    return ("newline_sequence", "output_encoding") if name == "template" else ()


_found = cache(find)


def _other(module: Module, name: str) -> Module:
    return _found(replace(module.search, name=name))


def _plain(module: Module, call: Call) -> Result:
    return run_module(call, module, call.args)


def _chosen(call: Call, option: str, detect: Callable[[], str]) -> tuple[str, dict[str, Any]]:
    """The module that the user or the host asks for, and the other options."""
    args = dict(call.args)
    name = str(args.pop(option, "auto"))
    return call.connect().call(detect) if name == "auto" else name, args


def _package(module: Module, call: Call) -> Result:
    name, args = _chosen(call, "use", system.package_manager)
    if name == "unknown":
        raise Failed(f"{call.host} has no package manager that fleet knows", fix="Name its module with `use`.")
    return run_module(call, _other(module, name), args)


def _dnf(module: Module, call: Call) -> Result:
    name, args = _chosen(call, "use_backend", system.package_manager)
    return run_module(call, _other(module, f"{BUILTIN}.dnf5") if name == "dnf5" else module, args)


def _service(module: Module, call: Call) -> Result:
    name, args = _chosen(call, "use", system.service_manager)
    if name == "systemd":
        args = {option: value for option, value in args.items() if option not in _NOT_FOR_SYSTEMD}
    return run_module(call, _other(module, name), args)


def _command(module: Module, call: Call) -> Result:
    args, is_shell = dict(call.args), module.name.endswith("shell")
    text = args.pop("cmd", None)
    return run_module(
        call, _other(module, f"{BUILTIN}.command"), {**args, "_raw_params": text, "_uses_shell": is_shell}
    )


def _uri(module: Module, call: Call) -> Result:
    if call.args.get("body_format") == "form-multipart":
        raise Failed("uri cannot send form-multipart here", fix="Copy the files to the host, and use curl.")
    if "src" not in call.args or _is_remote(call):
        return _plain(module, call)
    with _uploaded(call, copying.COPY, {"src": call.args["src"]}) as path:
        return run_module(call, module, {**call.args, "src": path})


def _unarchive(module: Module, call: Call) -> Result:
    args = {option: value for option, value in call.args.items() if option not in ("decrypt", "copy")}
    if not (args.get("src") and args.get("dest")):
        raise Failed("unarchive needs src and dest", fix="Add them.")
    if "creates" in args and _stat(call, args["creates"])["exists"]:
        return {"skipped": True, "msg": f"skipped, since {args['creates']} exists"}
    if not _stat(call, args["dest"]).get("isdir"):
        return {"failed": True, "msg": f"dest '{args['dest']}' must be an existing dir"}
    if _is_remote(call) or not boolean(call.args.get("copy", True), "copy"):
        return run_module(call, module, {**args, "remote_src": True})
    with _uploaded(call, copying.COPY, {"src": args["src"]}) as path:
        return run_module(call, module, {**args, "src": path})


def _copy(module: Module, call: Call) -> Result:
    """fleet's own task brings the content, and the module puts it in place."""
    if _is_remote(call):
        return _plain(module, call)
    is_template = module.name.endswith("template")
    own = ("src", *JINJA_OPTIONS) if is_template else ("src", "content", "decrypt", "local_follow", "directory_mode")
    source = {option: value for option, value in call.args.items() if option in own}
    args = {option: value for option, value in call.args.items() if option not in own}
    local = (
        copying.local_file(call, "templates" if is_template else "files", str(source["src"]))
        if "src" in source
        else None
    )
    if local and local.is_dir():
        lacking = ", ".join(sorted(args.keys() - {"dest", *copying.COPY.options, *ATTRIBUTES}))
        raise Failed(f"a folder cannot be copied with {lacking}", fix="Copy its files one by one, or leave that out.")
    if local and args.get("mode") == "preserve":
        args["mode"] = f"0{local.stat().st_mode & 0o7777:o}"
    with _uploaded(call, copying.TEMPLATE if is_template else copying.COPY, source) as path:
        named = {"src": path, "_original_basename": local.name if local else posixpath.basename(str(args.get("dest")))}
        return run_module(call, _other(module, f"{BUILTIN}.copy"), {**args, **named})


def _is_remote(call: Call) -> bool:
    return boolean(call.args.get("remote_src", False), "remote_src")


def _stat(call: Call, path: object) -> dict[str, Any]:
    return dict(call.connect().call(files.describe, path=str(path), follow=True, get_checksum=False))


@contextlib.contextmanager
def _uploaded(call: Call, task: Task, source: dict[str, Any]) -> Iterator[str]:
    """A file of the controller's, in a private folder on the host. A dry run needs it too."""
    folder = call.connect().call(modules.scratch_folder)
    try:
        path = f"{folder}/source"
        result = task.run(replace(call, args={**source, "dest": path}, check=False, diff=False))
        if result.get("failed"):
            raise Failed(str(result.get("msg")))
        yield path
    finally:
        call.connect().call(modules.remove_scratch, folder)


_SHIMS: dict[str, Callable[[Module, Call], Result]] = {
    "command": _command,
    "copy": _copy,
    "dnf": _dnf,
    "package": _package,
    "service": _service,
    "shell": _command,
    "template": _copy,
    "unarchive": _unarchive,
    "uri": _uri,
}
