"""`python -m fleet_standins MODULE.FUNCTION ARG...`"""

from __future__ import annotations

import importlib
import sys

from .flags import Flags


def run(entry: str) -> None:
    module, function = entry.split(".")
    getattr(importlib.import_module("." + module, __package__), function)(Flags(sys.argv[1:]))


if __name__ == "__main__":
    run(sys.argv.pop(1))
