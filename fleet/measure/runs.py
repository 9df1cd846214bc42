"""The stored runs, in FLEET_HOME/runs on the controller. Each is a record of format 1."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from fleet import assets
from fleet.errors import BadInput, Failed
from fleet.measure.results import Run
from fleet.remote import store
from fleet.text import ranges

T = TypeVar("T")


def folder() -> Path:
    return assets.home() / "runs"


def require_writable() -> None:
    """Before the load, so that an hour's figures are not lost at its end."""
    write(folder() / ".trial", {})
    (folder() / ".trial").unlink(missing_ok=True)


def save(run: Run) -> Run:
    """The run under the next free number."""
    with _writing(folder()):
        for number in itertools.count(max(_numbers(), default=0) + 1):
            try:
                (folder() / f"{number}.json").touch(exist_ok=False)
                break
            except FileExistsError:  # another benchmark has just ended
                continue
    numbered = replace(run, run=str(number))
    write(folder() / f"{number}.json", asdict(numbered))
    return numbered


def load(run: str | int) -> Run:
    if str(run) not in map(str, _numbers()):
        kept = f"The stored runs are {ranges(_numbers())}. `fleet compare` lists them." if _numbers() else ""
        raise BadInput(f"there is no run '{run}'", fix=kept or "`fleet bench` makes one.")
    path = folder() / f"{run}.json"
    found = read(path, Run)
    if found is None:
        raise Failed(f"{path} is damaged", fix="Delete it, and run the benchmark again.")
    return found


def load_all() -> list[Run]:
    """Oldest first, without those that are damaged."""
    return [run for number in _numbers() if (run := read(folder() / f"{number}.json", Run))]


def read(path: Path, shape: type[T]) -> T | None:
    """None if it is missing or damaged."""
    try:
        return TypeAdapter(shape).validate_python(store.read_record(str(path)))
    except ValidationError:
        return None
    except RuntimeError as error:
        raise Failed(str(error)) from None


def write(path: Path, record: Mapping[str, object]) -> None:
    with _writing(path.parent):
        store.write_record(str(path), record)


@contextmanager
def _writing(into: Path) -> Iterator[None]:
    try:
        into.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise Failed(f"{into}: {error.strerror}", fix="Point FLEET_HOME at a folder that you can write.") from None


def _numbers() -> list[int]:
    return sorted(int(path.stem) for path in folder().glob("*.json") if path.stem.isdecimal())
