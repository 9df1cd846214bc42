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
from typing import IO, TYPE_CHECKING, Any

from fleet.errors import BadInput, Failed
from fleet.inventory.ansible_yaml import Source
from fleet.playbook.task import Call, Result, Task
from fleet.playbook.templating import find_file, render_file, template_file
from fleet.remote.builtin import files
from fleet.tasks.builtin.files import ATTRIBUTES, attributes_of, with_diff

if TYPE_CHECKING:
    from fleet.remote.builtin.types import FileResult, Wanted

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


def _put(call: Call, file: IO[bytes], dest: str, name: str, wanted: Wanted) -> FileResult:
    checksum = _checksum(file)

    def put(data: bytes | None = None, staged: str = "") -> FileResult:
        result = call.connect().call(
            files.put,
            dest=dest,
            name=name,
            checksum=checksum,
            wanted=wanted,
            check=call.check,
            diff=call.diff,
            data=data,
            staged=staged,
            force=call.args.get("force", True),
            backup=call.args.get("backup", False),
        )
        return with_diff(result)

    if file.tell() <= INLINE_BYTES:
        return put(data=b"".join(_chunks(file)))
    result = put()
    if staged := result.get("send_to"):
        for chunk in _chunks(file):
            call.connect().call(files.append, path=staged, data=chunk)
        result = put(staged=staged)
    return result


def _attributes_for(call: Call, source: Path) -> Wanted:
    wanted = attributes_of(call)
    if wanted["mode"] == "preserve":
        wanted["mode"] = source.stat().st_mode & 0o7777
    return wanted


def _put_file(call: Call, path: Path, dest: str) -> FileResult:
    with reading(path) as file:
        return _put(call, file, dest, path.name, _attributes_for(call, path))


def _put_folder(call: Call, path: Path, top: Path) -> FileResult:
    wanted: Wanted = {**attributes_of(call), "mode": call.args.get("directory_mode")}
    results = []
    for folder, _, names in os.walk(path, followlinks=True):
        there = top / Path(folder).relative_to(path)
        made = call.connect().call(
            files.ensure, path=str(there), wanted=wanted, check=call.check, diff=call.diff, state="directory"
        )
        results.append(with_diff(made))
        results += [_put_file(call, Path(folder, one), f"{there}/") for one in sorted(names)]
        if failure := next((result for result in results if result.get("failed")), None):
            return failure
    whole: FileResult = {"changed": any(result["changed"] for result in results), "dest": str(call.args["dest"])}
    if diff := "\n".join(result["diff"] for result in results if "diff" in result):
        whole["diff"] = diff
    return whole


def _copy(call: Call) -> Result:
    dest = str(call.args["dest"])
    if "src" not in call.args:
        content = call.args.get("content", "")
        text = json.dumps(content) if isinstance(content, dict | list) else str(content)
        return dict(_put(call, io.BytesIO(text.encode(errors="surrogateescape")), dest, "", attributes_of(call)))
    name = str(call.args["src"])
    path = local_file(call, "files", name)
    if not path.is_dir():
        return dict(_put_file(call, path, dest))
    return dict(_put_folder(call, path, Path(dest) if name.endswith("/") else Path(dest, path.name)))


def _template(call: Call) -> Result:
    path = local_file(call, "templates", str(call.args["src"]))
    data = render_file(path, call.variables).encode(errors="surrogateescape")
    return dict(_put(call, io.BytesIO(data), str(call.args["dest"]), path.name, _attributes_for(call, path)))


def _fetch(call: Call) -> Result:
    src, dest = str(call.args["src"]), os.path.expanduser(str(call.args["dest"]))
    if call.check:
        return {"skipped": True, "msg": "fetch does not run with --check"}
    found = call.connect().call(files.describe, path=src, follow=True)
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
                while chunk := call.connect().call(files.read, path=src, offset=file.tell(), count=CHUNK_BYTES):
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
