"""file, lineinfile and stat."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleet.errors import BadInput
from fleet.playbook.task import Call, Result, Task

ATTRIBUTES = ("mode", "owner", "group")


def change(call: Call, function: str, **arguments: Any) -> Result:
    """Call one of the host's functions that take attributes and return what they would change."""
    wanted = {key: call.args[key] for key in ATTRIBUTES if key in call.args}
    wanted.update(arguments.pop("attributes", {}))
    result: Result = call.connect().call(function, wanted=wanted, check=call.check, diff=call.diff, **arguments)
    return with_diff(result)


def with_diff(result: Result) -> Result:
    before, after = result.pop("before", ""), result.pop("after", "")
    if before != after:
        name = result.get("dest") or result.get("path")
        lines = difflib.unified_diff(_lines(before), _lines(after), f"before: {name}", f"after: {name}", lineterm="")
        result["diff"] = "\n".join(lines)
    return result


def _lines(text: str) -> list[str]:
    return text.splitlines() + ["\\ No newline at end of file"] * (text[-1:] not in "\n")


def _own(call: Call, *texts: str) -> dict[str, Any]:
    return {key: str(value) if key in texts else value for key, value in call.args.items() if key not in ATTRIBUTES}


def _file(call: Call) -> Result:
    return change(call, "builtin.files.ensure", **_own(call, "path", "src"))


def _lineinfile(call: Call) -> Result:
    texts = ("path", "line", "regexp", "search_string", "insertafter", "insertbefore")
    return change(call, "builtin.edits.line_in_file", **_own(call, *texts))


def _stat(call: Call) -> Result:
    return {"stat": call.connect().call("builtin.files.describe", **_own(call, "path"))}


def _check_line(args: Mapping[str, Any], folder: Path) -> None:
    for one, other in (("regexp", "search_string"), ("insertafter", "insertbefore"), ("backrefs", "search_string")):
        if args.get(one) and args.get(other):
            raise BadInput(f"lineinfile takes {one} or {other}, not both", fix="Keep one.")
    needed = ("line",) if args.get("state", "present") == "present" else ("line", "regexp", "search_string")
    if all(args.get(key) is None for key in needed):
        raise BadInput(f"lineinfile needs {' or '.join(needed)}", fix="Add it.")
    if args.get("backrefs") is True and "regexp" not in args:
        raise BadInput("backrefs needs regexp", fix="Add it.")


_PATH = {"dest": "path", "name": "path"}
FILE = Task(
    _file,
    options=("path", "state", "src", "force", "recurse", *ATTRIBUTES),
    required=("path",),
    choices={"state": ("file", "directory", "link", "touch", "absent")},
    flags=("force", "recurse"),
    aliases=_PATH,
)
_LINE_FLAGS = ("backrefs", "backup", "create", "firstmatch")
LINEINFILE = Task(
    _lineinfile,
    options=(
        "path",
        "line",
        "regexp",
        "search_string",
        "state",
        "insertafter",
        "insertbefore",
        *_LINE_FLAGS,
        *ATTRIBUTES,
    ),
    required=("path",),
    choices={"state": ("present", "absent")},
    flags=_LINE_FLAGS,
    aliases={**_PATH, "regex": "regexp"},
    validate=_check_line,
)
STAT = Task(
    _stat,
    options=("path", "follow", "get_checksum", "checksum_algorithm"),
    required=("path",),
    choices={"checksum_algorithm": ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")},
    flags=("follow", "get_checksum"),
    aliases=_PATH,
)
