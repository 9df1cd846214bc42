"""One try at running one process: the folder NAME/PROCESS/NUMBER-TOKEN and what is in it.

The token is in the folder's name, so the processes can be found and stopped even when every file is damaged.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import TYPE_CHECKING, cast

from fleet.remote import store
from fleet.remote.lifecycle import claims

if TYPE_CHECKING:
    from fleet.remote.types import AttemptRecord, Ending, ProcessSpec

_FOLDER = re.compile(r"(\d+)-([0-9a-f]{32})")


class Attempt:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        number, self.token = os.path.basename(folder).split("-")
        self.number = int(number)
        self.id = os.path.basename(os.path.dirname(folder))
        self.deployment_folder = os.path.dirname(os.path.dirname(folder))
        self.deployment = os.path.basename(self.deployment_folder)
        self.record = cast("AttemptRecord", store.read_record(self.path("attempt.json")) or {})
        self.spec = cast("ProcessSpec", self.record.get("spec") or {})  # empty if the record is damaged

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def mark(self, name: str) -> None:
        with contextlib.suppress(OSError), open(self.path(name), "a"):
            pass

    def marked(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    @property
    def from_another_boot(self) -> bool:
        return bool(self.record.get("boot", store.boot_id()) != store.boot_id())

    @property
    def supervised(self) -> bool:
        return not self.from_another_boot and claims.is_held(self.path("alive"))

    @property
    def running(self) -> bool:
        return self.supervised and not self.marked("exit.json")

    @property
    def age(self) -> float | None:
        """Seconds since it was started, even if the host's clock has been set since."""
        if "monotonic" in self.record and not self.from_another_boot:
            return _elapsed(self.record["monotonic"], time.monotonic())
        return _elapsed(self.record.get("time"), time.time())

    @property
    def previous(self) -> Attempt | None:
        earlier = [folder for folder in attempts_of(self.deployment, self.id) if number_of(folder) < self.number]
        return Attempt(earlier[-1]) if earlier else None

    @property
    def tries(self) -> int:
        """This attempt, and the failures in a row that led to it. A deliberate stop begins the count again."""
        if "tries" in self.record:
            return int(self.record["tries"])
        previous = self.previous
        ending = previous.ending() if previous else None
        if previous and ending and ending["how"] in ("exited", "lost"):
            return previous.tries + 1
        return 1

    def ending(self) -> Ending | None:
        """How and when it ended, or None while it runs."""
        if self.running:
            return None
        ended = store.read_record(self.path("exit.json")) or {}
        when, began = ended.get("time"), self.record.get("time")
        ending: Ending = {
            "how": "lost",
            "status": ended.get("status"),
            "ago": _elapsed(when, time.time()),
            "ran": _elapsed(began, when),
        }
        if self.marked("stopped"):
            ending["how"] = "stopped"
        elif "status" in ended:
            ending["how"] = "exited"
        elif self.from_another_boot:
            ending["how"] = "rebooted"
        return ending


def _elapsed(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else max(0.0, end - start)  # a clock can be set back


def attempts_of(name: str, process: str) -> list[str]:
    """The folders of a process's attempts, oldest first."""
    top = store.user_dir(name, process, create=False)
    if not os.path.isdir(top):
        return []
    entries = filter(_FOLDER.fullmatch, os.listdir(top))
    return [os.path.join(top, entry) for entry in sorted(entries, key=number_of)]


def number_of(folder: str) -> int:
    return int(os.path.basename(folder).split("-")[0])


def latest(name: str, process: str) -> Attempt:
    folders = attempts_of(name, process)
    if not folders:
        raise FileNotFoundError(f"{process} of {name} has never been started here")
    return Attempt(folders[-1])


def processes_of(name: str) -> list[str]:
    top = store.user_dir(name, create=False)
    return [entry for entry in sorted(os.listdir(top)) if attempts_of(name, entry)] if os.path.isdir(top) else []
