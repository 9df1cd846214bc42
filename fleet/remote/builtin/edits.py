"""Lines in text files: `lineinfile` and `sysctl`. Bytes that are not UTF-8 pass through unharmed."""

from __future__ import annotations

import os
import re

from fleet.remote import store
from fleet.remote.builtin import attributes, files
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.builtin.types import FileResult, LineRule, Wanted


@work("editing the task's file", hung="file")
def line_in_file(
    path: str, rule: LineRule, wanted: Wanted, check: bool, diff: bool, state: str, create: bool, backup: bool
) -> FileResult:
    path = os.path.realpath(files.expand(path))
    if not os.path.exists(path):
        if state == "absent":
            return {"changed": False, "msg": "file not present"}
        if not create:
            return {**files.failure(f"{path} does not exist; create: true makes it"), "rc": 257}
    before = _lines(path)
    if state == "present":
        after = with_line(before, rule)
        result: FileResult = {"msg": "line added" if len(after) > len(before) else "line replaced"}
    else:
        after = [line for line in before if not _matches(line, rule)]
        result = {"msg": f"{len(before) - len(after)} line(s) removed", "found": len(before) - len(after)}
    if after == before:
        changed = os.path.exists(path) and attributes.apply(path, wanted, check)
        return {**result, "changed": changed, "msg": "", "backup": ""}
    result.update(_save(path, after, wanted, check, diff, backup))
    backup_file = result.get("backup_file", "")
    return {**result, "changed": True, "backup": backup_file}


def with_line(lines: list[str], rule: LineRule) -> list[str]:
    """Replace the line that matches, or else the same line, or else insert one."""
    line, which = rule["line"] or "", 0 if rule["firstmatch"] else -1
    matching = [number for number, old in enumerate(lines) if _matches(old, rule)]
    same = [number for number, old in enumerate(lines) if old.rstrip("\r\n") == line]
    if matching or same:
        number = (matching or same)[which]
        match = re.search(rule["regexp"] or "", lines[number]) if rule["backrefs"] else None
        new = match.expand(line) if match else line
        return [*lines[:number], _ended(new), *lines[number + 1 :]]
    if rule["backrefs"]:
        return lines
    number = _where_to_insert(lines, rule)
    return [*map(_ended, lines[:number]), line + "\n", *lines[number:]]


def _where_to_insert(lines: list[str], rule: LineRule) -> int:
    anchor = rule["insertafter"] or rule["insertbefore"] or "EOF"
    if anchor == "BOF":
        return 0
    if anchor == "EOF":
        return len(lines)
    found = [number for number, old in enumerate(lines) if re.search(anchor, old)]
    if not found:
        return len(lines)
    number = found[0] if rule["firstmatch"] else found[-1]
    return number + 1 if rule["insertafter"] else number


def _ended(line: str) -> str:
    return line if line.endswith("\n") else line + "\n"


@work("editing the task's file", hung="file")
def sysctl(
    name: str, value: str, check: bool, diff: bool, state: str, sysctl_file: str, reload: bool, sysctl_set: bool
) -> FileResult:
    """Only this key is applied. Reloading the whole file would undo what colleagues have set by hand."""
    if not re.fullmatch(r"[\w-]+([./][\w-]+)+", name) or "\n" in value:
        return files.failure(f"'{name}' must be a key such as vm.swappiness, with a value of one line")
    changed = False
    if state == "present" and (reload or sysctl_set):
        knob = store.host_path("/proc/sys/" + (name if "/" in name else name.replace(".", "/")))
        if not os.path.isfile(knob):
            return files.failure(f"this kernel has no setting {name}")
        changed = "".join(_lines(knob)).split() != value.split()
        if changed and not check:
            with open(knob, "w") as file:
                file.write(value + "\n")
    path = os.path.realpath(store.host_path(files.expand(sysctl_file)))
    before = _lines(path)
    own = [line for line in before if line.partition("=")[0].strip() == name]
    if state == "absent":
        after = [line for line in before if line not in own]
    elif own and own[-1].partition("=")[2].split() == value.split():
        after = before
    else:
        rule: LineRule = {
            "line": f"{name}={value}",
            "regexp": rf"^\s*{re.escape(name)}\s*=",
            "search_string": None,
            "insertafter": "",
            "insertbefore": "",
            "backrefs": False,
            "firstmatch": False,
        }
        after = with_line(before, rule)
    if after == before:
        return {"changed": changed}
    return {"changed": True, **_save(path, after, {"mode": None, "owner": None, "group": None}, check, diff)}


def _matches(old: str, rule: LineRule) -> bool:
    if rule["regexp"] is not None:
        return bool(re.search(rule["regexp"], old))
    if rule["search_string"] is not None:
        return rule["search_string"] in old
    return rule["line"] == old.rstrip("\r\n")


def _lines(path: str) -> list[str]:
    if not os.path.exists(path):
        return []
    with open(path, encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        return file.readlines()


def _save(path: str, lines: list[str], wanted: Wanted, check: bool, diff: bool, backup: bool = False) -> FileResult:
    data = "".join(lines).encode(errors="surrogateescape")
    result: FileResult = {"path": path, **files.difference(path, data)} if diff else {}
    if not check:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        result.update(files.replace(path, data, wanted, backup))
    return result
