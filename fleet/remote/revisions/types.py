"""The shapes of a stored revision. Host code imports this file only under TYPE_CHECKING."""

from __future__ import annotations

from typing import Literal, TypedDict

from fleet.remote.types import DeploymentRecord, ProcessSpec

# How far its launch came. "ready" means that every process was, but that no request is known to have been answered.
Outcome = Literal["launched", "ready", "verified"]


class StoredChange(TypedDict):
    subject: str
    action: Literal["start", "restart", "remove", "prepare"]
    reasons: list[str]


class _Summary(TypedDict):
    number: int
    time: float
    edition: int  # it rises whenever the revision is written again, so that an outdated copy loses
    owner: str
    outcome: Outcome
    restores: int | None  # for a rollback: the revision that first launched this content
    changes: list[StoredChange]  # since the revision that was current before it
    commits: dict[str, str]  # by fork
    images: list[str]


class Summary(_Summary, total=False):
    """What `history` shows of a revision."""

    trial: bool  # a sweep launched it, only to measure it


class StoredInstance(TypedDict):
    id: str
    specs: list[ProcessSpec]
    after: list[str]
    scripts: dict[str, dict[str, str]]  # by process


class StoredRevision(TypedDict):
    """All that it takes to launch a deployment again. Each spec's `host` is a key of the record's `hosts`."""

    summary: Summary
    record: DeploymentRecord
    instances: list[StoredInstance]


class Copy(TypedDict):
    """One host's file of a revision."""

    number: int
    size: int
    summary: Summary | None  # None if the file is damaged
    here: str | None  # what the revision calls this host
