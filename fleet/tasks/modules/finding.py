"""Finds a module by its name, as Ansible does, and the files that it needs."""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from fleet.errors import BadInput, suggest
from fleet.playbook.config import SearchPaths
from fleet.playbook.task import ModuleSearch

INSTALL = "Ansible's modules need ansible-core beside fleet. In fleet's folder, run: pip install \".[ansible]\""
BUILTIN = "ansible.builtin"
MAX_REDIRECTS = 8
_NAME = re.compile(r"\w+(\.\w+){2,}|[\w-]+")
_USES = re.compile(rb"ansible_collections\.(\w+\.\w+)")
_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Module:
    name: str  # with its collection, unless it is the user's own
    path: Path
    package: str  # its name in Python
    has_action: bool  # it has a part that runs on the controller
    search: ModuleSearch


@functools.cache
def core_folder() -> Path | None:
    spec = importlib.util.find_spec("ansible")  # this does not import it
    folder = Path(spec.origin).parent if spec and spec.origin else None
    return folder if folder and (folder / "module_utils/basic.py").is_file() else None


def find(search: ModuleSearch) -> Module:
    name, core = search.name.removeprefix("ansible.legacy."), core_folder()
    if core is None or not _NAME.fullmatch(name):
        raise BadInput(f"'{search.name}' is not one of fleet's tasks", fix="" if core else INSTALL)
    if "." not in name:
        for collection in search.collections:
            if module := _in_collection(f"{collection}.{name}", search, core, must_exist=False):
                return module
        for path in (folder / f"{name}.py" for folder in search.libraries):
            if path.is_file():
                return Module(name, path, f"ansible.legacy.{name.replace('-', '_')}", False, search)
        name = f"{BUILTIN}.{name}"
    module = _in_collection(name, search, core, must_exist=True)
    assert module
    return module


def _in_collection(name: str, search: ModuleSearch, core: Path, must_exist: bool) -> Module | None:
    """A module that has moved is followed to its new name."""
    for _ in range(MAX_REDIRECTS):
        namespace, own, *parts = name.split(".")
        collection, short = f"{namespace}.{own}", ".".join(parts)
        top = core if collection == BUILTIN else search.paths.collection(collection)
        if top is None:
            if not must_exist:
                return None
            fix = f"Run: ansible-galaxy collection install {collection}"
            raise BadInput(f"'{search.name}' needs the collection {collection}", fix=fix)
        modules = top / ("modules" if collection == BUILTIN else "plugins/modules")
        if parts and (path := modules.joinpath(*parts).with_suffix(".py")).is_file():
            package = (
                "ansible.modules" if collection == BUILTIN else f"ansible_collections.{collection}.plugins.modules"
            )
            return Module(name, path, f"{package}.{short}", (top / f"plugins/action/{short}.py").exists(), search)
        moved = _redirects(
            top / ("config/ansible_builtin_runtime.yml" if collection == BUILTIN else "meta/runtime.yml")
        )
        if short not in moved:
            break
        name = moved[short]
    if not must_exist:
        return None
    near = suggest(short, (path.stem for path in modules.glob("[!_]*.py")))
    fix = near if near.startswith("Did you") else "Check its name, and write it with its collection."
    raise BadInput(f"'{search.name}' is neither a task of fleet's nor a module of Ansible's", fix=fix)


@functools.cache
def _redirects(path: Path) -> Mapping[str, str]:
    routing = (parsed(path.read_bytes()) if path.is_file() else {}).get("plugin_routing") or {}
    routes = {**(routing.get("action") or {}), **(routing.get("modules") or {})}
    return {name: route["redirect"] for name, route in routes.items() if route and "." in route.get("redirect", "")}


def parsed(text: str | bytes) -> dict[str, Any]:
    """Empty unless it is a map in YAML."""
    try:
        data = yaml.load(text, _LOADER)
    except yaml.YAMLError:
        return {}
    return data if isinstance(data, dict) else {}


@functools.cache
def parts_of(module: Module) -> Mapping[str, Mapping[str, bytes]]:
    """What a host needs to run it, in parts that modules share. Each has its files, by their paths on the host."""
    core = core_folder()
    assert core
    own = {f"{module.package.replace('.', '/')}.py": module.path.read_bytes()}
    parts = {str(core): _python_files(core / "module_utils", "ansible/module_utils"), str(module.path): own}
    if module.package.startswith("ansible.legacy."):
        beside = module.path.parent.parent / "module_utils"
        parts[str(beside)] = _python_files(beside, "ansible/module_utils")
    waiting = [*_collections_used(own), *re.findall(r"^ansible_collections\.(\w+\.\w+)", module.package)]
    while waiting:
        folder, files = _utilities(waiting.pop(), module.search.paths)
        if folder not in parts:
            parts[folder] = files
            waiting += _collections_used(files)
    return parts


def _utilities(collection: str, paths: SearchPaths) -> tuple[str, Mapping[str, bytes]]:
    top = paths.collection(collection)
    there = f"ansible_collections/{collection.replace('.', '/')}/plugins/module_utils"
    return (str(top), _python_files(top / "plugins/module_utils", there)) if top else (collection, {})


def _collections_used(files: Mapping[str, bytes]) -> Iterator[str]:
    return (name.decode() for name in {name for text in files.values() for name in _USES.findall(text)})


@functools.cache
def _python_files(folder: Path, there: str) -> Mapping[str, bytes]:
    return {f"{there}/{path.relative_to(folder)}": path.read_bytes() for path in sorted(folder.rglob("*.py"))}
