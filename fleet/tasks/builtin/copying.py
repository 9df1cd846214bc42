"""copy and template. A small file goes with the call. Others move only if they differ, and then by a transfer."""

from __future__ import annotations

import contextlib
import hashlib
import json
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet.errors import BadInput, Failed
from fleet.inventory.ansible_yaml import Source
from fleet.playbook.lookups import find_file, search_path
from fleet.playbook.options import boolean
from fleet.playbook.task import Call, Result, Task
from fleet.playbook.templating import JINJA_OPTIONS, render_file, template_file
from fleet.remote.builtin import copying
from fleet.remote.builtin.files import DIFF_BYTES
from fleet.ssh import Link
from fleet.tasks.builtin.files import ATTRIBUTES, attributes_of, with_diff
from fleet.tasks.builtin.local_files import LocalFiles, sharing
from fleet.transfer import Party, files_into

if TYPE_CHECKING:
    from fleet.remote.builtin.types import Copying, FileResult, FileToPut, Wanted
    from fleet.remote.transfer.types import FileEntry

INLINE_BYTES = 128 * 1024


def local_file(call: Call, kind: str, name: str) -> Path:
    folders = search_path(call.variables)
    if path := find_file(folders, kind, name):
        return path
    raise Failed(f"there is no '{name}' on the controller", fix=f"Put it in {folders[0]} or its {kind}/ folder.")


def _how(call: Call) -> Copying:
    force, backup = call.args.get("force", True), call.args.get("backup", False)
    return {"check": call.check, "diff": call.diff, "force": force, "backup": backup}


def _folder_wanted(call: Call) -> Wanted:
    return {**attributes_of(call), "mode": call.args.get("directory_mode")}


def _put(call: Call, dest: str, items: list[FileToPut], folders: list[str]) -> list[FileResult]:
    results = call.connect().call(
        copying.put, dest=dest, folders=folders, folder_wanted=_folder_wanted(call), items=items, how=_how(call)
    )
    return list(map(with_diff, results))


def _put_text(call: Call, text: str, name: str, wanted: Wanted) -> Result:
    data = text.encode(errors="surrogateescape")
    checksum = hashlib.sha1(data, usedforsecurity=False).hexdigest()
    item: FileToPut = {
        "folder": None,
        "name": name,
        "checksum": checksum,
        "wanted": wanted,
        "data": data,
        "was_sent": False,
    }
    return dict(_put(call, str(call.args["dest"]), [item], [])[0])


def _attributes_for(call: Call, mode: int) -> Wanted:
    wanted = attributes_of(call)
    return {**wanted, "mode": mode} if wanted["mode"] == "preserve" else wanted


def _items(call: Call, local: LocalFiles) -> list[FileToPut]:
    """A diff needs the content on the host, even in a dry run."""
    all_fit = sum(entry["size"] for entry in local.entries) <= INLINE_BYTES
    return [
        {
            "folder": posixpath.dirname(entry["name"]) if local.is_folder else None,
            "name": posixpath.basename(entry["name"]),
            "checksum": checksum,
            "wanted": _attributes_for(call, local.path_of(entry).stat().st_mode & 0o7777),
            "data": local.path_of(entry).read_bytes()
            if all_fit or (call.diff and entry["size"] <= DIFF_BYTES)
            else None,
            "was_sent": False,
        }
        for entry, checksum in zip(local.entries, local.checksums(), strict=True)
    ]


def _put_files(call: Call, local: LocalFiles, dest: str) -> list[FileResult]:
    folders = ["", *local.folders] if local.is_folder else []
    with on_controller():
        items = _items(call, local)
    results = _put(call, dest, items, folders)
    waiting = {number: result for number, result in enumerate(results[len(folders) :]) if "send_to" in result}
    if not waiting or results[-1].get("failed"):
        return results
    _send(call, local, {number: result.pop("send_to") for number, result in waiting.items()})
    done = _put(call, dest, [{**items[number], "was_sent": True} for number in waiting], [])
    for result, later in zip(waiting.values(), done, strict=False):
        result.update(later)
    return results


def _send(call: Call, local: LocalFiles, paths: Mapping[int, str]) -> None:
    caller, transfer = call.connect(), local.transfer()
    party = Party(call.host, caller, call.address if isinstance(caller, Link) else None)
    folder = posixpath.commonpath([posixpath.dirname(path) for path in paths.values()])
    mode = 0o666 if call.args.get("mode") is None else 0o600  # private until it has the mode that is wanted
    entries: list[FileEntry] = [{**entry, "mode": mode, "mtime": local.began} for entry in local.entries]
    seat = transfer.join(files_into(party, folder, entries, [paths.get(number) for number in range(len(entries))]))
    transfer.line_up(seat)
    transfer.deliver(seat)


@contextlib.contextmanager
def on_controller() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failed(f"{error.filename} on the controller: {error.strerror}") from None


def _copy(call: Call) -> Result:
    dest = str(call.args["dest"])
    if "src" not in call.args:
        content = call.args.get("content", "")
        return _put_text(
            call, json.dumps(content) if isinstance(content, dict | list) else str(content), "", attributes_of(call)
        )
    name = str(call.args["src"])
    if call.args.get("remote_src"):
        wanted, how, folder_wanted = attributes_of(call), _how(call), _folder_wanted(call)
        results = call.connect().call(
            copying.put_from_here, src=name, dest=dest, wanted=wanted, folder_wanted=folder_wanted, how=how
        )
        return dict(with_diff(results[0])) if len(results) == 1 else _summary(list(map(with_diff, results)), dest)
    path = local_file(call, "files", name)
    with sharing(path, len(call.variables.get("ansible_play_batch", ())), call.emit) as local:
        if not local.is_folder:
            return dict(_put_files(call, local, dest)[-1])
        results = _put_files(call, local, dest if name.endswith("/") else posixpath.join(dest, path.name))
    return _summary(results, dest)


def _summary(results: list[FileResult], dest: str) -> Result:
    if failure := next((result for result in results if result.get("failed")), None):
        return dict(failure)
    whole: Result = {"changed": any(result["changed"] for result in results), "dest": dest}
    if diff := "\n".join(result["diff"] for result in results if "diff" in result):
        whole["diff"] = diff
    return whole


def _template(call: Call) -> Result:
    path = local_file(call, "templates", str(call.args["src"]))
    text = render_file(path, call.variables, _jinja_options(call.args))
    return _put_text(call, text, path.name, _attributes_for(call, path.stat().st_mode & 0o7777))


def _jinja_options(args: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: args[name] for name in JINJA_OPTIONS if name in args}
    return {name: boolean(value, name) if name.endswith("_blocks") else str(value) for name, value in given.items()}


def _one_source(args: Mapping[str, Any], folder: Path) -> None:
    if (args.get("src") is None) == (args.get("content") is None):
        raise BadInput("copy needs either src or content", fix="Give exactly one.")


def _compiles(args: Mapping[str, Any], folder: Path) -> None:
    if not any(isinstance(args.get(name), Source) for name in ("src", *JINJA_OPTIONS)):
        path = find_file([folder], "templates", str(args["src"]))
        if path and path.is_file():
            template_file(path, [folder], _jinja_options(args))


_FLAGS = ("force", "backup")
COPY = Task(
    _copy,
    options=("src", "content", "dest", "directory_mode", "remote_src", *_FLAGS, *ATTRIBUTES),
    required=("dest",),
    flags=("remote_src", *_FLAGS),
    validate=_one_source,
    module="ansible.builtin.copy",
)
TEMPLATE = Task(
    _template,
    options=("src", "dest", *JINJA_OPTIONS, *_FLAGS, *ATTRIBUTES),
    required=("src", "dest"),
    flags=_FLAGS,
    validate=_compiles,
    module="ansible.builtin.template",
)
