"""From files and `--set` to a checked Inventory, and back to data."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import ErrorDetails

from fleet.errors import BadInput, suggest
from fleet.inventory.document import NULLS, KeyPath, Places, lookalike, parse
from fleet.inventory.fields import Problem, described
from fleet.inventory.schema import SAME_AS, Inventory, Origin, Workload
from fleet.inventory.values import Bare, flag_name, merged
from fleet.text import read_text

MAX_FILES = 32
_CONTROLLER_PATH = re.compile(
    r"(hosts/[^/]+/)?ssh/(key|known_hosts)|(roles/[^/]+/)?image/(build|archive)"
    r"|install/[^/]+/path|pip/wheels|templates/launch|workloads/[^/]+/dataset|hooks/[^/]+(/\d+)?"
)
_ARGS = re.compile(r"(roles/[^/]+/(per_host/[^/]+/)?)?args")
_ENV_VALUE = re.compile(r"((hosts|roles)/[^/]+/(per_host/[^/]+/)?)?env/[^/]+")
_SHORTHAND = re.compile(r"(?:(?:roles|hosts)/[^/]+/)?(image|model|nic|kv/pool)")
_LONGHAND = {"image": ["name"], "model": ["path"], "nic": ["hccl", "gloo"], "kv/pool": ["backend"]}
_KEY = r"""(?:"[^"]+"|'[^']+'|[^.="']+)"""


def load_inventory(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Inventory:
    file = Path(path)
    return _build(read_text(file), str(file), file.parent, overrides)


def parse_inventory(text: str, name: str, overrides: Iterable[str] = ()) -> Inventory:
    """`name` stands for the file's name. Relative paths start at the working directory."""
    return _build(text.lstrip("\ufeff"), name, Path(), overrides)


def inventory_from_data(data: Mapping[str, object], name: str, overrides: Iterable[str] = ()) -> Inventory:
    places: Places = {(): name}
    laid = _lay_over_parents(data, places, Path(), [])
    for override in overrides:
        laid = _override(laid, places, override)
    return _validate(laid, places, name)


def workload_with(base: Workload, flags: Mapping[str, object]) -> Workload:
    """A workload with the command line's values laid over it. An error names the flag."""
    try:
        return Workload.model_validate(merged(to_data(base), flags))
    except ValidationError as error:
        raise _explain(error.errors()[0], _Flags()) from None


class _Flags(Origin):
    def error(self, path: KeyPath, problem: str, *, evidence: str = "", fix: str = "") -> BadInput:
        flag, *keys = (key.replace("_", "-") for key in path if isinstance(key, str))
        return BadInput(f"{' '.join([f'--{flag}', *keys])}: {problem}", evidence=evidence, fix=fix)


def to_data(inventory: BaseModel) -> dict[str, object]:
    """The keys that were stated, as plain data. `to_yaml` of it loads as an equal inventory."""

    def plain(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return to_data(value)
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return [plain(item) for item in value] if isinstance(value, list | tuple) else value

    keys = [key for key in type(inventory).model_fields if key in inventory.model_fields_set]
    first = [key for key in ("version", "name", "hardware", "ssh", "hosts", "kind") if key in keys]
    return {key: plain(getattr(inventory, key)) for key in first + keys}


def json_schema() -> JsonSchemaValue:
    schema = Inventory.model_json_schema()
    schema["properties"]["extends"] = {"type": ["string", "array"], "items": {"type": "string"}}
    del schema["required"]  # the name defaults to the file's stem
    for section in [schema, *schema["$defs"].values()]:
        for key, value in section.get("properties", {}).items():
            section["properties"][key] = {"anyOf": [value, {"type": "null"}]}  # null removes any key
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "patternProperties": {"^x-": {}}}


def _build(text: str, name: str, folder: Path, overrides: Iterable[str]) -> Inventory:
    data, places = parse(text, name)
    data = _lay_over_parents(data, places, folder, [os.path.realpath(name)])
    for override in overrides:
        data = _override(data, places, override)
    return _validate(data, places, name)


def _lay_over_parents(data: Any, places: Places, folder: Path, read: list[str], chain: tuple[str, ...] = ()) -> Any:
    """One file's data laid over the files that it extends. `places` gains theirs, and `read` their paths."""
    origin, chain = Origin(places), (*chain, *read[-1:])
    if not isinstance(data, Mapping):
        problem = "is empty" if data is None else "is not a map of keys such as hosts and roles"
        raise origin.error((), problem, fix=lookalike(str(data)) or "Start from a sample: fleet init")
    own = _tidy({key: value for key, value in data.items() if not str(key).startswith("x-")}, (), folder, places)
    parents = own.pop("extends", None) or []
    base: dict[str, object] = {}
    below: Places = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        if not isinstance(parent, str) or not os.path.isfile(file := folder / os.path.expanduser(parent)):
            raise origin.error(("extends",), f"no such file: {parent}", fix="The path starts at this file's folder.")
        read.append(os.path.realpath(file))
        if read[-1] in chain:
            raise origin.error(("extends",), f"{parent} ends up extending itself", fix="Break the circle.")
        if len(read) > MAX_FILES:
            raise origin.error(("extends",), f"past the limit of {MAX_FILES} files", fix="Merge some of them.")
        theirs, their_places = parse(read_text(file), str(file))
        base = _lay(base, _lay_over_parents(theirs, their_places, file.parent, read, chain))
        below.update(their_places)
    places.update({**below, **places})
    return _lay(base, own)


def _lay(base: dict[str, object], over: dict[str, object], whole_hosts: bool = True) -> Any:
    if whole_hosts and "hosts" in over:
        base.pop("hosts", None)
    # `tp` and its flag are one setting, so the later layer wins whichever way it is spelt.
    for name, new in _maps_in(over.get("roles")).items():
        old = _maps_in(base.get("roles")).get(name, {})
        old_args, new_args = _maps_in(old).get("args", {}), _maps_in(new).get("args", {})
        for key, flags in SAME_AS.items():
            if key in new or any(new_args.get(flag) is not None for flag in flags):
                old.pop(key, None)
                for flag in flags:
                    old_args.pop(flag, None)
    return merged(base, over)


def _maps_in(value: Any) -> dict[str, dict[str, object]]:
    return {key: item for key, item in value.items() if isinstance(item, dict)} if isinstance(value, dict) else {}


def _tidy(value: Any, path: KeyPath, folder: Path, places: Places) -> Any:
    """One spelling for each thing, so that layers merge: long forms, dashed flags and absolute paths."""
    key = "/".join(map(str, path))
    if isinstance(value, Mapping):
        names = {name: flag_name(str(name)) if _ARGS.fullmatch(key) else name for name in value}
        if len(set(names.values())) < len(names):
            return dict(value)  # a repeated flag, which the schema reports
        places.update({(*path, new): places[(*path, old)] for old, new in names.items() if (*path, old) in places})
        return {names[name]: _tidy(item, (*path, names[name]), folder, places) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidy(item, (*path, index), folder, places) for index, item in enumerate(value)]
    if isinstance(value, Path):  # from a script's own dict
        value = str(value)
    if not isinstance(value, str) or not value:
        return value
    if _CONTROLLER_PATH.fullmatch(key) or (re.fullmatch(r"install/[^/]+/git", key) and value.startswith((".", "~"))):
        return os.path.abspath(folder / os.path.expanduser(value))
    if re.fullmatch(r"(roles/[^/]+/)?model/source", key) and re.match(r"dir:\s*\S", value):
        return "dir:" + os.path.abspath(folder / os.path.expanduser(value.removeprefix("dir:").strip()))
    if (short := _SHORTHAND.fullmatch(key)) and not re.match(r"\w+：", value):
        return dict.fromkeys(_LONGHAND[short[1]], value)
    return value


def _override(data: dict[str, object], places: Places, setting: str) -> Any:
    found = re.fullmatch(rf"({_KEY}(?:\.{_KEY})*)=(.*)", setting, re.DOTALL)
    if not found or re.search(r"[\0\ud800-\udfff]", setting):
        fix = """Write it as roles.decode.tp=8, and quote a key that has dots: 'tuning.sysctl."vm.swappiness"=0'."""
        raise BadInput(f"--set {setting!r:.80} is not KEY=VALUE in UTF-8", fix=fix)
    path = tuple(key.strip("\"'") for key in re.findall(_KEY, found[1]))
    if path[0] == "extends" or len(path) > 16:
        raise BadInput(f"--set {found[1]:.80}: cannot be set from the command line", fix="Write it in a file.")
    text = found[2]
    value: Any = None if text and text in NULLS else Bare(text)
    collection = re.match(r"\[|\{(?!\{)", text) and not _ENV_VALUE.fullmatch("/".join(path))
    if collection or re.fullmatch(r"!raw .*|'.*'|\".*\"", text, re.DOTALL):
        value = parse(text, f"--set {found[1]}")[0]
    for key in reversed(path):
        value = {key: value}
    for stale in [known for known in places if known[: len(path)] == path]:
        del places[stale]
    places.update({path[:end]: "--set" for end in range(1, len(path) + 1) if path[:end] not in places})
    over = _tidy(value, (), Path(), places)
    return _lay(data, over, whole_hosts=path == ("hosts",))


def _name_from(file: str) -> str:
    """The file's stem. If that is not safe as a folder's or container's name, its safe part plus a hash."""
    stem = re.sub(r"\.(ya?ml|json)$", "", Path(file).name)
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", stem).lstrip("-_.")[:63]
    if safe and safe == stem:
        return safe
    return f"{safe[:50].rstrip('-') or 'fleet'}-{hashlib.sha256(os.fsencode(stem)).hexdigest()[:6]}"


def _validate(data: dict[str, object], places: Places, name: str) -> Inventory:
    origin = Origin(places)
    if str(data.get("version") or 1) != "1":
        raise origin.error(("version",), f"this fleet reads format 1, not {data['version']}", fix="Upgrade fleet.")
    try:
        inventory = Inventory.model_validate({**data, "name": data.get("name") or _name_from(name)})
    except ValidationError as error:
        raise _explain(error.errors()[0], origin) from None
    inventory._origin = origin
    if not inventory.hosts:
        raise origin.error(("hosts",), "there are no hosts", fix="Add one: hosts: {NAME: {address: ADDRESS}}")
    return inventory


def _explain(error: ErrorDetails, origin: Origin) -> BadInput:
    path = tuple(key for key in error["loc"] if key != "[key]")
    kind, given, context = error["type"], error["input"], error.get("ctx", {})
    if isinstance(problem := context.get("error"), Problem):
        return origin.error((*path, *problem.keys), str(problem), fix=problem.fix)
    if kind == "missing":
        return origin.error(path, "is missing", fix="Add it.")
    seen = described(given)
    if kind == "literal_error":
        fix = suggest(str(given), re.findall(r"'([^']+)'", context["expected"]))
        return origin.error(path, f"{seen} is not known", fix=fix)
    wanted = {
        "model": "a map of keys",
        "dict": "a map",
        "tuple": "a list",
        "int": "a whole number",
        "bool": "a boolean",
        "float": "a number",
    }
    message = error["msg"].replace("Input should", "must").replace("Value error, ", "")
    if kind.split("_")[0] in wanted:
        message = f"must be {wanted[kind.split('_')[0]]}"
    elif kind == "too_short":
        message, seen = "must have at least one word", "none"
    return origin.error(path, f"{message}, not {seen}", fix=lookalike(str(given)) or "See docs/inventory.md.")
