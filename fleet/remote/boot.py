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
        package, _, module = name.rpartition(".")
        if name in ("fleet", PACKAGE):
            return ModuleSpec(name, None, is_package=True)
        loader: Any = self
        return ModuleSpec(name, loader) if package == PACKAGE and module in SOURCES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = module.__name__.rpartition(".")[2]
        exec(compile(SOURCES[name], f"<fleet/remote/{name}.py>", "exec"), vars(module))


def find(function: str) -> Any:
    module, name = function.split(".")
    return getattr(import_module(f"{PACKAGE}.{module}"), name)


def start(sources: dict[str, str], function: str, arguments: dict[str, Any]) -> None:
    SOURCES.update(sources)
    sys.meta_path.insert(0, TextImporter())
    vars(import_module(PACKAGE))["boot"] = sys.modules[f"{PACKAGE}.boot"] = sys.modules[__name__]
    entry = find(function)
    os.write(1, b"%s %d\n" % (STARTED, os.getpid()))
    entry(**arguments)
