"""include_tasks and include_role. What they name is read when the run comes to it, and also beforehand, to check it."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleet.inventory.ansible_yaml import Map, Source
from fleet.playbook import roles, steps, templating
from fleet.playbook.keywords import FILE_OPTIONS, INCLUDE_KEYWORDS, INHERITED, ROLE_OPTIONS, inherit, short, task_fields
from fleet.playbook.model import Included, Settings, Step, Steps
from fleet.playbook.options import parse_options, refuse_unknown, unknown_keys
from fleet.playbook.reading import Found, Loop, Missing, Reader, raise_all
from fleet.playbook.task import Call, Result
from fleet.playbook.variables import variables_in

_log = logging.getLogger("fleet")


def include(reader: Reader, data: Map, key: str, outer: Settings) -> Step:
    reader.found.problems += unknown_keys(data, (*INCLUDE_KEYWORDS, key), f"keyword of {short(key)}")
    is_role = short(key) == "include_role"
    shape = ROLE_OPTIONS if is_role else FILE_OPTIONS
    args = parse_options(short(key), replace(shape, options=(*shape.options, "apply")), data, key)
    applied = variables_in(args.pop("apply", None), data.at(key))
    refuse_unknown(applied, INHERITED, "keyword of apply")
    templating.check(args)
    params = {**outer.params, **variables_in(data.get("vars"), data.at("vars"))}
    source = _Source(reader, inherit(replace(outer, params=params), applied), data.at(key), is_role)
    known = source.check(args)
    name = data.get("name") or key
    return Step(
        name if isinstance(name, str) else str(name),
        data.at(key),
        reader.folder.absolute(),
        inherit(outer, data),
        replace(shape, run=source.run),
        short(key),
        args,
        includes=known.steps if known else (),
        **task_fields(data),
    )


class _Source:
    """Reads what one include names. Hosts that name the same get the same object, and so go through it together."""

    def __init__(self, reader: Reader, settings: Settings, where: str, is_role: bool) -> None:
        self._reader, self._settings, self._where, self._is_role = reader, settings, where, is_role
        self._read: dict[str, Included] = {}
        self._lock = threading.Lock()

    def run(self, call: Call) -> Result:
        with self._lock:
            key = repr(sorted(call.args.items()))
            if key not in self._read:
                found = Found([])
                included = self._load(replace(self._reader, found=found, files=()), call.args)
                raise_all(found.problems, included.name)
                self._read[key] = included
            return {"_included": self._read[key], "_shown": f"included {self._read[key].name}"}

    def check(self, args: Mapping[str, Any]) -> Included | None:
        found = self._reader.found
        if any(isinstance(value, Source) for value in args.values()):
            found.has_unknown_roles |= self._is_role
            self._check_candidates(args)
            return None
        own, reader = Found([]), self._reader
        try:
            included = self._load(replace(reader, found=own), args)
        except Missing as missing:
            _log.warning("%s. The run fails if it comes to that task.", missing.message)
            found.has_unknown_roles |= self._is_role
            return None
        except Loop:  # a file may include itself until a condition ends that
            return None
        found.problems += own.problems
        found.later_handlers += [*included.handlers, *own.later_handlers]
        found.has_unknown_roles |= own.has_unknown_roles
        return included

    def _check_candidates(self, args: Mapping[str, Any]) -> None:
        """The files that a name such as setup-{{ os }}.yml may stand for. They may be for other kinds of host."""
        pattern = re.sub(r"\{\{.*?\}\}", "*", re.sub(r"[*?\[]", "?", str(args.get("file", ""))))
        if self._is_role or not re.fullmatch(r"[\w.*?/-]*\.ya?ml", pattern) or "**" in pattern or pattern[0] == "/":
            return
        for path in sorted(self._reader.folder.glob(pattern)):
            own = Found([])
            if path.resolve() not in self._reader.files and path.stem != "main":
                with (reader := replace(self._reader, found=own)).noting_problems():
                    steps.read_file(reader, path, self._where, self._settings)
            for problem in own.problems:
                _log.warning("%s. The run fails if it includes that file.", problem.message)

    def _load(self, reader: Reader, args: Mapping[str, Any]) -> Included:
        found: Steps
        if self._is_role:
            name, found = str(args["name"]), (roles.read_role(reader, args, self._where, self._settings),)
        else:
            path = reader.task_file(str(args["file"]), self._settings)
            name, found = str(path), steps.read_file(reader, path, self._where, self._settings)
        handlers = tuple(handler for of_role in reader.found.handlers.values() for handler in of_role)
        return Included(name, found, handlers, tuple(reader.found.public))
