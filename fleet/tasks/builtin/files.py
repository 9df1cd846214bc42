"""file, lineinfile and stat."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet.errors import BadInput, Failed
from fleet.playbook.options import number
from fleet.playbook.task import Call, Result, Task
from fleet.remote.builtin import edits, files

if TYPE_CHECKING:
    from fleet.remote.builtin.types import FileResult, LineRule, Wanted

ATTRIBUTES = ("mode", "owner", "group")


def number_of(call: Call, option: str, default: float) -> float:
    return number(call.args.get(option, default), option)


def text_of(call: Call, option: str) -> str:
    """An option as text, whatever type YAML gave it. It is empty if it was not given."""
    return str(call.args.get(option, ""))


def _text_or_none(call: Call, option: str) -> str | None:
    return str(call.args[option]) if option in call.args else None


def attributes_of(call: Call) -> Wanted:
    return {"mode": call.args.get("mode"), "owner": call.args.get("owner"), "group": call.args.get("group")}


def with_diff(result: FileResult) -> FileResult:
    """The result, with the host's `before` and `after` turned into a unified diff."""
    before, after = result.pop("before", ""), result.pop("after", "")
    if before != after:
        name = result.get("dest") or result.get("path")
        lines = difflib.unified_diff(_lines(before), _lines(after), f"before: {name}", f"after: {name}", lineterm="")
        result["diff"] = "\n".join(lines)
    return result


def _lines(text: str) -> list[str]:
    if text and not text.endswith("\n"):
        return [*text.splitlines(), "\\ No newline at end of file"]
    return text.splitlines()


def _file(call: Call) -> Result:
    result = call.connect().call(
        files.ensure,
        path=text_of(call, "path"),
        wanted=attributes_of(call),
        check=call.check,
        diff=call.diff,
        state=text_of(call, "state"),
        src=text_of(call, "src"),
        force=call.args.get("force", False),
        recurse=call.args.get("recurse", False),
    )
    return dict(with_diff(result))


def _lineinfile(call: Call) -> Result:
    state = call.args.get("state", "present")
    if state == "present" and "line" not in call.args:  # A template may have rendered it as null.
        raise Failed("lineinfile needs line", fix="Give it a value that is not null.")
    rule: LineRule = {
        "line": _text_or_none(call, "line"),
        "regexp": _text_or_none(call, "regexp"),
        "search_string": _text_or_none(call, "search_string"),
        "insertafter": text_of(call, "insertafter"),
        "insertbefore": text_of(call, "insertbefore"),
        "backrefs": call.args.get("backrefs", False),
        "firstmatch": call.args.get("firstmatch", False),
    }
    if state == "present" and rule["backrefs"] and rule["regexp"] is None:
        raise Failed("backrefs needs regexp", fix="Add it.")
    result = call.connect().call(
        edits.line_in_file,
        path=text_of(call, "path"),
        rule=rule,
        wanted=attributes_of(call),
        check=call.check,
        diff=call.diff,
        state=state,
        create=call.args.get("create", False),
        backup=call.args.get("backup", False),
    )
    return dict(with_diff(result))


def _stat(call: Call) -> Result:
    found = call.connect().call(
        files.describe,
        path=text_of(call, "path"),
        follow=call.args.get("follow", False),
        get_checksum=call.args.get("get_checksum", True),
        checksum_algorithm=call.args.get("checksum_algorithm", "sha1"),
    )
    return {"stat": found}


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
    module="ansible.builtin.file",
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
    module="ansible.builtin.lineinfile",
)
STAT = Task(
    _stat,
    options=("path", "follow", "get_checksum", "checksum_algorithm"),
    required=("path",),
    choices={"checksum_algorithm": ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")},
    flags=("follow", "get_checksum"),
    module="ansible.builtin.stat",
    aliases=_PATH,
)
