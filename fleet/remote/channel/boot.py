"""The first code to run on a host: it makes fleet.remote importable from text, with nothing on disk."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False  # importing typing would slow every connection
if TYPE_CHECKING:
    from typing import Any

PACKAGE = "fleet.remote"
STARTED = b"fleet-started"
SOURCES: dict[str, str] = {}


class TextImporter:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in ("fleet", PACKAGE):
            return ModuleSpec(name, None, is_package=True)
        if not name.startswith(PACKAGE + "."):
            return None
        loader: Any = self
        if _short(name) in SOURCES:
            return ModuleSpec(name, loader)
        is_folder = any(module.startswith(_short(name) + ".") for module in list(SOURCES))
        return ModuleSpec(name, None, is_package=True) if is_folder else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = _short(module.__name__)
        exec(compile(SOURCES[name], f"<{module.__name__}>", "exec"), vars(module))


def _short(name: str) -> str:
    return name[len(PACKAGE) + 1 :]


def find(function: str) -> Any:
    module, name = function.rsplit(".", 1)
    return getattr(import_module(f"{PACKAGE}.{module}"), name)


def start(sources: dict[str, str], function: str, arguments: dict[str, object]) -> None:
    SOURCES.update(sources)
    SOURCES["channel.boot"] = ""  # this module runs already, but the importer must know its folder
    sys.meta_path.insert(0, TextImporter())
    vars(import_module(f"{PACKAGE}.channel"))["boot"] = sys.modules[f"{PACKAGE}.channel.boot"] = sys.modules[__name__]
    entry = find(function)
    os.write(1, b"%s %d\n" % (STARTED, os.getpid()))
    entry(**arguments)
