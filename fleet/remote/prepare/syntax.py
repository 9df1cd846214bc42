"""Compiles a fork's Python files without running or writing them. It runs in an inner helper: the engine's Python."""

from __future__ import annotations

import platform
import warnings
from typing import TYPE_CHECKING

from fleet.remote.prepare import staged
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.prepare.types import SyntaxMistake


@work("starting the engine's Python")
def python_version() -> str:
    return platform.python_version()


@work("compiling the forks' Python", limit=None)
def mistakes(hashes: dict[str, str]) -> list[SyntaxMistake]:
    """`hashes` is by path."""
    found: list[SyntaxMistake] = []
    warnings.simplefilter("ignore")
    for path, digest in hashes.items():
        source = b"".join(staged.content(digest))
        try:
            compile(source, path, "exec", dont_inherit=True)
        except SyntaxError as error:
            found.append({"path": path, "line": error.lineno or 1, "message": f"{type(error).__name__}: {error.msg}"})
        except (ValueError, RecursionError, MemoryError) as error:  # a null byte, or nesting without end
            found.append({"path": path, "line": 1, "message": f"{type(error).__name__}: {error}"})
    return found
