"""fetch: a file from each host, if it differs from the controller's copy."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from fleet.errors import Failed, FleetError
from fleet.playbook.task import Call, Result, Task
from fleet.remote.builtin import files
from fleet.tasks.builtin.copying import INLINE_BYTES, on_controller
from fleet.transfer import Party, collect, list_files

_UNSIZED_BYTES = 16 * 2**20  # the files in /proc and /sys do not have the size that they claim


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
    with on_controller():
        if path.exists() and files.digest_of(str(path), "sha1") == found["checksum"]:
            return result
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f".fleet-{uuid.uuid4().hex}")  # several hosts may write one `flat` file
        try:
            _bring(call, found["path"], found["size"], staged)
            staged.touch()
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)
    return {**result, "changed": True}


def _bring(call: Call, src: str, size: int, path: Path) -> None:
    if size <= INLINE_BYTES:
        path.write_bytes(call.connect().call(files.read, path=src, offset=0, count=_UNSIZED_BYTES))
        return
    party = Party(call.host, call.connect())
    listing = list_files(party, src)
    if listing is None:
        raise Failed(f"{call.host}: {src} has gone")
    listing["files"] = [{**entry, "mode": 0o666} for entry in listing["files"]]
    if isinstance(outcome := collect(party, listing, str(path), os.path.basename(src), call.emit), FleetError):
        raise outcome


_FLAGS = ("flat", "fail_on_missing", "validate_checksum")  # what is fetched is always verified
FETCH = Task(_fetch, ("src", "dest", *_FLAGS), ("src", "dest"), flags=_FLAGS)
