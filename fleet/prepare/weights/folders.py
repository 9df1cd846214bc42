"""The folders that `model.path` stands for, grouped by what they should hold."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from fleet.errors import BadInput
from fleet.inventory import Model
from fleet.plan.model import Process
from fleet.prepare.container import outside_path
from fleet.prepare.preparation import Preparation, runs_in_image
from fleet.prepare.runtime import parties_beside
from fleet.remote.prepare.weights import CLIENTS
from fleet.transfer import Party


@dataclass(frozen=True)
class Folder:
    party: Party  # the user's container, or else the host
    path: str
    process: Process  # one of those that read it

    @property
    def host(self) -> str:
        return self.party.host


@dataclass(frozen=True)
class Group:
    """Folders that get the same files. No two are on one host."""

    source: str
    revision: str | None
    exclude: list[str]
    folders: dict[str, Folder]  # by host
    processes: list[Process]

    @property
    def hub(self) -> str | None:
        kind = self.source.partition(":")[0]
        return kind if kind in CLIENTS else None

    @property
    def label(self) -> str:
        return f"{self.source} at {self.revision}" if self.revision else self.source


def path_on_host(process: Process) -> str:
    path = (process.model and process.model.path) or ""
    return outside_path(process, os.path.normpath(path)) if runs_in_image(process) else path


def where(folders: Sequence[Folder]) -> str:
    return f"{', '.join(dict.fromkeys(folder.path for folder in folders))} on {', '.join(f.host for f in folders)}"


def groups_of(preparation: Preparation, processes: Sequence[Process]) -> Generator[Group, None, None]:
    """A group's folders can be reached until the next group is asked for."""
    readers: dict[tuple[str, str | None, str], list[Process]] = {}
    for process in processes:
        readers.setdefault((process.host, process.existing_container, _absolute_path(process)), []).append(process)
    grouped: list[list[list[Process]]] = []  # each group's folders, and each folder's readers
    for (host, _, path), (first, *others) in readers.items():
        for other in others:
            if _content(other) != _content(first):
                raise BadInput(
                    f"{host}: {first.role} and {other.role} want different files in {path}",
                    fix="Give them the same model.source, revision and exclude, or each its own model.path.",
                )
        alike = [folders for folders in grouped if _content(folders[0][0]) == _content(first)]
        folders = next((one for one in alike if all(own[0].host != host for own in one)), None)
        if folders is None:
            grouped.append(folders := [])
        folders.append([first, *others])
    for folders in grouped:
        with ExitStack() as stack:
            firsts = [own[0] for own in folders]
            parties = zip(firsts, parties_beside(stack, preparation, firsts), strict=True)
            by_host = {first.host: Folder(party, path_on_host(first), first) for first, party in parties}
            yield Group(*_content(firsts[0]), by_host, [process for own in folders for process in own])


def _content(process: Process) -> tuple[str, str | None, list[str]]:
    model = process.model or Model()
    exclude = sorted(f"{pattern}*" if pattern.endswith("/") else pattern for pattern in model.exclude)
    return model.source or "", model.revision, exclude


def _absolute_path(process: Process) -> str:
    path = path_on_host(process)
    if not path.startswith("/"):
        raise BadInput(
            f"model.source needs a folder on the host to put {_content(process)[0]} into, and {path!r} is not one",
            fix="Set model.path to an absolute path.",
        )
    return path
