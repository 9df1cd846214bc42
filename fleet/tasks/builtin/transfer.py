"""copy, template and fetch. A small file costs one round trip, and a large one moves only if it differs."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from fleet.errors import BadInput, Failed
from fleet.inventory.ansible_yaml import Source
from fleet.playbook.task import Call, Result, Task
from fleet.playbook.templating import find_file, render_file, template_file
from fleet.tasks.builtin.files import ATTRIBUTES, change

INLINE_BYTES = 128 * 1024
CHUNK_BYTES = 1024 * 1024


def local_file(call: Call, kind: str, name: str) -> Path:
    for folder in (call.folder, Path(call.variables.get("playbook_dir", call.folder))):
        if (path := find_file(folder, kind, name)).exists():
            return path
    raise Failed(f"there is no '{name}' on the controller", fix=f"Put it in {call.folder} or its {kind}/ folder.")


@contextlib.contextmanager
def _on_controller(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failed(f"{path} on the controller: {error.strerror}") from None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    with _on_controller(path), path.open("rb") as file:
        yield file


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def _checksum(file: IO[bytes]) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for chunk in _chunks(file):
        digest.update(chunk)
    return digest.hexdigest()


def _put(call: Call, file: IO[bytes], dest: str, name: str, **more: Any) -> Result:
    more.update({key: call.args[key] for key in ("force", "backup") if key in call.args})
    arguments = {"dest": dest, "name": name, "checksum": _checksum(file), **more}
    if file.tell() <= INLINE_BYTES:
        return change(call, "builtin.files.put", data=b"".join(_chunks(file)), **arguments)
    result = change(call, "builtin.files.put", **arguments)
    if staged := result.get("send_to"):
        for chunk in _chunks(file):
            call.connect().call("builtin.files.append", path=staged, data=chunk)
        result = change(call, "builtin.files.put", staged=staged, **arguments)
    return result


def _mode_of(call: Call, path: Path) -> dict[str, int]:
    return {"mode": path.stat().st_mode & 0o7777} if call.args.get("mode") == "preserve" else {}


def _put_file(call: Call, path: Path, dest: str) -> Result:
    with reading(path) as file:
        return _put(call, file, dest, path.name, attributes=_mode_of(call, path))


def _copy(call: Call) -> Result:
    dest = str(call.args["dest"])
    if "src" not in call.args:
        content = call.args.get("content", "")
        text = json.dumps(content) if isinstance(content, dict | list) else str(content)
        return _put(call, io.BytesIO(text.encode(errors="surrogateescape")), dest, "")
    name = str(call.args["src"])
    path = local_file(call, "files", name)
    if not path.is_dir():
        return _put_file(call, path, dest)
    top, results = Path(dest) if name.endswith("/") else Path(dest, path.name), []
    for folder, _, names in os.walk(path, followlinks=True):
        there = top / Path(folder).relative_to(path)
        mode = {"mode": call.args.get("directory_mode")}
        results.append(change(call, "builtin.files.ensure", path=str(there), state="directory", attributes=mode))
        results += [_put_file(call, Path(folder, one), f"{there}/") for one in sorted(names)]
        if failure := next((result for result in results if result.get("failed")), None):
            return failure
    diff = "\n".join(result["diff"] for result in results if "diff" in result)
    return {"changed": any(result["changed"] for result in results), "dest": dest, **({"diff": diff} if diff else {})}


def _template(call: Call) -> Result:
    path = local_file(call, "templates", str(call.args["src"]))
    data = render_file(path, call.variables).encode(errors="surrogateescape")
    return _put(call, io.BytesIO(data), str(call.args["dest"]), path.name, attributes=_mode_of(call, path))


def _fetch(call: Call) -> Result:
    src, dest = str(call.args["src"]), os.path.expanduser(str(call.args["dest"]))
    if call.check:
        return {"skipped": True, "msg": "fetch does not run with --check"}
    found = call.connect().call("builtin.files.describe", path=src, follow=True)
    if not found.get("checksum"):
        return {"failed": call.args.get("fail_on_missing", True), "file": src, "msg": f"{src} is no readable file"}
    path = Path(call.variables["playbook_dir"], dest)
    if not call.args.get("flat"):
        path = path / call.host / os.path.normpath(f"/{src}").lstrip("/")  # `..` in a name cannot climb out of dest
    elif dest.endswith("/"):
        path /= os.path.basename(src)
    result = {"file": src, "dest": str(path), "checksum": found["checksum"]}
    if path.exists():
        with reading(path) as file:
            if _checksum(file) == found["checksum"]:
                return result
    partial = path.with_name(f".fleet-{uuid.uuid4().hex}")
    with _on_controller(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                while chunk := call.connect().call(
                    "builtin.files.read", path=src, offset=file.tell(), count=CHUNK_BYTES
                ):
                    file.write(chunk)
                    if file.tell() >= found["size"] > 0:  # a log may grow faster than we read
                        break
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return {**result, "changed": True}


def _one_source(args: Mapping[str, Any], folder: Path) -> None:
    if (args.get("src") is None) == (args.get("content") is None):
        raise BadInput("copy needs either src or content", fix="Give exactly one.")


def _compiles(args: Mapping[str, Any], folder: Path) -> None:
    if not isinstance(args["src"], Source) and (path := find_file(folder, "templates", str(args["src"]))).is_file():
        template_file(path)


_FLAGS = ("force", "backup")
COPY = Task(
    _copy,
    options=("src", "content", "dest", "directory_mode", *_FLAGS, *ATTRIBUTES),
    required=("dest",),
    flags=_FLAGS,
    validate=_one_source,
)
TEMPLATE = Task(_template, ("src", "dest", *_FLAGS, *ATTRIBUTES), ("src", "dest"), flags=_FLAGS, validate=_compiles)
FETCH = Task(_fetch, ("src", "dest", "flat", "fail_on_missing"), ("src", "dest"), flags=("flat", "fail_on_missing"))
