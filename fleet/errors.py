"""One small tree of errors. Each says where, what was seen, and what to do next."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_LISTED = 80
UNIX_MODULES = ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty")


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


class NothingUp(Failed):
    """There is no such deployment, or it is down."""


class BadInput(FleetError):
    """A file, flag or argument is wrong."""

    exit_code = 2


class Refused(FleetError):
    """A check, a lock or another owner stands in the way."""

    exit_code = 3


class Unreachable(FleetError):
    """A host did not answer, so its state is unknown."""

    exit_code = 4


def raise_worst(errors: Iterable[FleetError]) -> None:
    """Of several errors, raise the one with the highest exit code. Does nothing if there are none."""
    if worst := max(errors, key=lambda error: error.exit_code, default=None):
        raise worst


@contextmanager
def needing_unix() -> Iterator[None]:
    """Explains an import that fails because this is Windows."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in UNIX_MODULES:
            raise
        raise BadInput(
            "this needs Linux or macOS",
            evidence=f"This Python has no module '{error.name}'.",
            fix="On Windows, install fleet in WSL and run it there.",
        ) from None


def suggest(word: str, known: Iterable[str]) -> str:
    """Advice for a name that does not exist: the known name that was probably meant, or else a list of them."""
    names = sorted(set(known))
    typos = {name: count for name in names if (count := _typos(word, name)) is not None}
    if typos:
        # If two names are equally near, prefer the one with the same first letter. People rarely mistype that.
        nearest = min(typos, key=lambda name: (typos[name], name[:1] != word[:1]))
        return f"Did you mean '{nearest}'?"
    if len(names) > MAX_LISTED:
        return f"Use one of: {', '.join(names[:MAX_LISTED])}, and {len(names) - MAX_LISTED} more."
    return f"Use one of: {', '.join(names)}." if names else ""


def _typos(word: str, name: str) -> int | None:
    """How many typing mistakes turn `name` into `word`. None if `word` is more likely a different name."""
    word, name = (text.lower().replace("_", "-") for text in (word, name))
    allowed = 2 if min(len(word), len(name)) >= 8 else 1
    if abs(len(word) - len(name)) > allowed or not word:
        return None
    if _numbers(word) != _numbers(name):  # a2 and a5 are different names
        return None
    count = _edit_distance(word, name)
    return count if count <= allowed and count * 2 < max(len(word), len(name)) else None


def _numbers(text: str) -> list[str]:
    """The numbers in a name. A repeated digit counts once, as a22 is probably a typo for a2."""
    return re.findall(r"\d+", re.sub(r"(\d)\1+", r"\1", text))


def _edit_distance(one: str, other: str) -> int:
    """The number of letters to add, drop, replace, or swap with their neighbour."""
    rows = [list(range(len(other) + 1))]
    for i, letter in enumerate(one, 1):
        row = [i]
        for j, wanted in enumerate(other, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != wanted))
            if i > 1 and j > 1 and letter == other[j - 2] and one[i - 2] == wanted:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows = [rows[-1], row]
    return rows[-1][-1]
