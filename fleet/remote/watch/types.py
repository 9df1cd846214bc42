"""The shapes that the watcher exchanges with hosts. Like remote/types.py, only the controller imports this file."""

from __future__ import annotations

from typing import TypedDict

from fleet.remote.types import LockHolder


class Restarts(TypedDict):
    """What the watcher has done to one instance since a person last changed the deployment."""

    times: list[float]  # when each restart of the last hour ended
    failures: int  # restarts in a row that did not make it ready
    gave_up: str  # what it said when it did


class Silence(TypedDict):
    """A server whose probes fail."""

    since: float
    last: float  # when the latest probe ended
    counters: dict[str, float]  # as they have been since then


class Alert(TypedDict):
    time: float  # by the controller's clock
    text: str
    refusals: int


class Memory(TypedDict):
    """memory.json. Its times are seconds on a clock of its own, which goes on from one watcher to the next."""

    serial: int  # of two copies the higher is newer
    clock: float  # when it was written
    who: str
    began: float | None  # the latest round
    every: float | None  # seconds from round to round. None: it has run only once
    commands: list[str]  # the runs of people's commands that the watcher knows of
    restarts: dict[str, Restarts]  # by instance
    mending: bool  # since the last command of a person, a repair has begun and not been proved
    unproved: bool  # a repair has begun, and no proof has passed since
    probed: float | None
    silences: dict[str, Silence]
    problems: list[str]  # at the end of the latest round
    announced: list[list[str]]  # pairs of a subject and a kind of problem
    outbox: list[Alert]  # alerts that the webhook has not taken yet


class StoredMemory(TypedDict):
    memory: Memory | None
    age: float  # seconds since it was written
    in_round: bool  # a watcher is at work now


class LastCommand(TypedDict):
    """Who took the deployment's lock last."""

    holder: LockHolder
    running: bool


class OsProcess(TypedDict):
    pid: int
    name: str
    switches: int  # context switches of its main thread. If they stay the same, it has not run


class Vitals(TypedDict):
    """What a survey does not say of the latest attempt of a process."""

    has_worked: bool  # it, or a kept attempt with the same settings, has been ready
    told_to_stop: bool
    stopped: list[OsProcess]  # by a signal
    traced: list[OsProcess]  # held by a debugger or a profiler
    cores: list[OsProcess]  # those that run the engine's loop
    ports_in_use: list[int]  # those of a dead process on which another listens
