"""Lines in text files: `lineinfile` and `sysctl`. Bytes that are not UTF-8 pass through unharmed."""

from __future__ import annotations

import os
import re
from typing import Any

from fleet.remote import store
from fleet.remote.builtin import attributes, files


def line_in_file(
    path: str,
    wanted: dict[str, Any],
    check: bool,
    diff: bool,
    state: str = "present",
    create: bool = False,
    backup: bool = False,
    **rule: Any,
) -> dict[str, Any]:
    path = os.path.realpath(files.expand(path))
    if not os.path.exists(path):
        if state == "absent":
            return {"changed": False, "msg": "file not present"}
        if not create:
            return files.failure(f"{path} does not exist; create: true makes it", rc=257)
    before = _lines(path)
    if state == "present":
        after = with_line(before, **rule)
        result: dict[str, Any] = {"msg": "line added" if len(after) > len(before) else "line replaced"}
    else:
        after = [line for line in before if not _matches(line, rule)]
        result = {"msg": f"{len(before) - len(after)} line(s) removed", "found": len(before) - len(after)}
    if after == before:
        changed = os.path.exists(path) and attributes.apply(path, wanted, check)
        return {**result, "changed": changed, "msg": "", "backup": ""}
    result.update(_save(path, after, wanted, check, diff, backup))
    return {**result, "changed": True, "backup": result.pop("backup_file", "")}


def with_line(
    lines: list[str],
    line: str,
    insertafter: str = "",
    insertbefore: str = "",
    backrefs: bool = False,
    firstmatch: bool = False,
    **rule: Any,
) -> list[str]:
    """Replace the line that matches, or else the same line, or else insert one."""
    which = 0 if firstmatch else -1
    matching = [number for number, old in enumerate(lines) if _matches(old, rule)]
    same = [number for number, old in enumerate(lines) if old.rstrip("\r\n") == line]
    if matching or same:
        number = (matching or same)[which]
        match = re.search(rule["regexp"], lines[number]) if backrefs else None
        new = match.expand(line) if match else line
        return [*lines[:number], new if new.endswith("\n") else new + "\n", *lines[number + 1 :]]
    if backrefs:
        return lines
    anchor = insertafter or insertbefore or "EOF"
    found = [] if anchor in ("BOF", "EOF") else [n for n, old in enumerate(lines) if re.search(anchor, old)]
    number = 0 if anchor == "BOF" else found[which] + bool(insertafter) if found else len(lines)
    above = [old if old.endswith("\n") else old + "\n" for old in lines[:number]]
    return [*above, line + "\n", *lines[number:]]


def sysctl(
    name: str,
    value: str,
    wanted: dict[str, Any],
    check: bool,
    diff: bool,
    state: str = "present",
    sysctl_file: str = "/etc/sysctl.conf",
    reload: bool = True,
    sysctl_set: bool = False,
) -> dict[str, Any]:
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
        after = with_line(before, f"{name}={value}", regexp=rf"^\s*{re.escape(name)}\s*=")
    return {"changed": changed} if after == before else {"changed": True, **_save(path, after, wanted, check, diff)}


def _matches(old: str, rule: dict[str, Any]) -> bool:
    if "regexp" in rule:
        return bool(re.search(rule["regexp"], old))
    return bool(rule["search_string"] in old if "search_string" in rule else rule.get("line") == old.rstrip("\r\n"))


def _lines(path: str) -> list[str]:
    if not os.path.exists(path):
        return []
    with open(path, encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        return file.readlines()


def _save(
    path: str, lines: list[str], wanted: dict[str, Any], check: bool, diff: bool, backup: bool = False
) -> dict[str, str]:
    data = "".join(lines).encode(errors="surrogateescape")
    result = {"path": path, **files.difference(path, data)} if diff else {}
    if not check:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        result.update(files.replace(path, data, wanted, backup))
    return result
