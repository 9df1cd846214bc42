"""How far a sweep has come, which is stored after every step, and what it found."""

from __future__ import annotations

from dataclasses import dataclass, field

from fleet.measure.results import Part


@dataclass(frozen=True)
class Candidate:
    set: list[str]  # as --set takes them
    part: Part  # what was measured: the whole service, or one side of it
    run: str | None
    requests_per_s: float | None  # at its best load
    problem: str  # why it was skipped


@dataclass(frozen=True)
class Sweep:
    loads: int  # rounds that loaded weights, without the one that puts the service back. In a dry run, the most needed
    candidates: list[Candidate]
    best: Candidate | None  # always measured end to end
    simulated: bool


@dataclass
class Trial:
    part: Part
    shared: list[str]  # settings that restart both sides
    own: list[str] = field(default_factory=list)
    run: str | None = None
    requests_per_s: float | None = None
    problem: str = ""
    alone: bool = False  # a launch failed beside another untried setting, and either could be the cause

    @property
    def settings(self) -> list[str]:
        return [*self.shared, *self.own]

    @property
    def is_pending(self) -> bool:
        return self.requests_per_s is None and not self.problem

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.settings, self.part, self.run, self.requests_per_s, self.problem)


@dataclass(frozen=True)
class Split:
    """Another number of prefill and decode instances. It needs no load of its own: each is as fast as before."""

    shared: list[str]
    own: list[str]
    prefill: float  # how many times as many instances as were measured
    decode: float


@dataclass
class State:
    inventory: str  # as written, so that an edit of the file does not get into a sweep that is resumed
    tries: list[str]
    workload: dict[str, object]
    found: int | None  # the revision that was up at the start
    trials: list[Trial]
    splits: list[Split]
    found_inventory: str = ""  # of that revision
    loads: int = 0
    running: list[str] | None = None  # the settings of the last launch, if it worked
    prefill_caches: bool | None = None  # found out once, so that all of decode's settings are measured alike

    def result(self, simulated: bool) -> Sweep:
        candidates = [trial.candidate for trial in self.trials]
        whole = [one for one in candidates if one.part == "service" and one.requests_per_s]
        best = max(whole, key=lambda one: one.requests_per_s or 0, default=None)
        return Sweep(self.loads, candidates, best, simulated)
