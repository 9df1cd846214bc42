"""One small tree of errors. Each says where, what was seen, and what to do next."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class FleetError(Exception):
    """The root of the tree. `exit_code` is what the command line exits with."""

    exit_code = 1

    def __init__(self, message: str, *, evidence: str = "", fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.evidence = evidence
        self.fix = fix

    def __str__(self) -> str:
        below = [line for part in (self.evidence, self.fix) for line in part.splitlines()]
        return "\n  ".join([self.message, *below])


class Failed(FleetError):
    """Something was tried and did not work, or is not ready."""


class BadInput(FleetError):
    """A file, flag or argument is wrong."""

    exit_code = 2


class Refused(FleetError):
    """A check, a lock or another owner stands in the way."""

    exit_code = 3


class Unreachable(FleetError):
    """A host did not answer, so its state is unknown."""

    exit_code = 4


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for a name that does not exist: the nearest one, or else all of them."""
    names = sorted(set(known))
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Use one of: {', '.join(names)}." if names else ""
