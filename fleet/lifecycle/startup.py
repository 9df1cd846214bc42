"""Follow the ranks of one instance until one of them dies or the launch is over."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from fleet.errors import Failed, FleetError
from fleet.events import Event, Listener
from fleet.lifecycle.specs import InstanceSpec
from fleet.remote.lifecycle import readiness
from fleet.remote.types import Ending, ProcessSpec, Readiness, Revisable
from fleet.ssh import Pool
from fleet.text import duration

STALL_SECONDS = 300


class Died(Exception):
    def __init__(self, spec: ProcessSpec, ending: Ending, before_watch: bool) -> None:
        self.spec, self.ending, self.before_watch = spec, ending, before_watch


class PortTaken(Exception):
    """A process that fleet did not start listens on a rank's port."""

    def __init__(self, spec: ProcessSpec, why: str) -> None:
        self.spec, self.why = spec, why


@dataclass
class _Rank:
    spec: ProcessSpec
    stage: str = "starting"
    percent: float | None = None
    why: str = ""
    seen_running: bool = False
    passed: bool = False
    shown: Event | None = None


_Reports = queue.SimpleQueue[tuple[_Rank, Readiness | FleetError]]


def follow_startup(
    pool: Pool, name: str, instance: InstanceSpec, deadline: float | None, emit: Listener
) -> Generator[bool, None, None]:
    """Yield whether the whole instance is ready, several times a second. Raises Died, PortTaken or Failed."""
    ranks = {spec["id"]: _Rank(spec) for spec in instance.specs}
    reports: _Reports = queue.SimpleQueue()
    began = moved = time.monotonic()
    with ExitStack() as streams:
        for rank in ranks.values():
            link = pool.link(rank.spec["host"])
            stream = link.stream(readiness.watch, name=name, process=rank.spec["id"], revise=_revisable(rank.spec))
            streams.enter_context(stream)
            threading.Thread(target=_forward, args=(rank, stream, reports), daemon=True).start()
        while True:
            try:
                # Short at first, so that an `up` with nothing to start does not wait here.
                _absorb(*reports.get(timeout=min(0.002 + (time.monotonic() - began) / 10, 0.05)))
            except queue.Empty:
                pass
            else:
                if _show(list(ranks.values()), emit):
                    moved = time.monotonic()
            waiting = [rank for rank in ranks.values() if not rank.passed]
            now = time.monotonic()
            if waiting and now > (deadline or began + waiting[0].spec["gate"]["timeout"]):
                raise _timed_out(waiting[0], now - began)
            if waiting and now > moved + STALL_SECONDS:
                spec, moved = waiting[0].spec, now
                text = f"{spec['label']} has shown no progress for {duration(STALL_SECONDS)} ({waiting[0].stage})"
                emit(Event("warning", spec["label"], f"{text}: fleet logs {spec['role']}", spec["host"]))
            yield not waiting


def _revisable(spec: ProcessSpec) -> Revisable:
    return Revisable(
        label=spec["label"],
        host=spec["host"],
        order=spec["order"],
        retries=spec["retries"],
        gate=spec["gate"],
        milestones=spec["milestones"],
    )


def _forward(rank: _Rank, stream: Iterator[Readiness], reports: _Reports) -> None:
    try:
        for report in stream:
            reports.put((rank, report))
    except FleetError as error:
        reports.put((rank, error))


def _absorb(rank: _Rank, report: Readiness | FleetError) -> None:
    if isinstance(report, FleetError):
        raise report
    if report["ending"]:
        raise Died(rank.spec, report["ending"], before_watch=not rank.seen_running)
    if report["verdict"] == "foreign":
        raise PortTaken(rank.spec, report["why"])
    rank.stage, rank.percent, rank.why = report["stage"], report["percent"], report["why"]
    rank.seen_running = True
    rank.passed = report["verdict"] == "ready"


def _show(ranks: list[_Rank], emit: Listener) -> bool:
    """Report the ranks that moved on. One with no probe of its own is ready when the others are."""
    moved = False
    for rank in ranks:
        ready = rank.passed and (rank.spec["gate"]["kind"] != "alive" or all(other.passed for other in ranks))
        fraction = None if ready or rank.percent is None else rank.percent / 100
        state, stage = ("ready", "ready") if ready else ("starting", rank.stage)
        event = Event("process", rank.spec["label"], stage, rank.spec["host"], state, fraction)
        if event != rank.shown:
            rank.shown, moved = event, True
            emit(event)
    return moved


def _timed_out(rank: _Rank, waited: float) -> Failed:
    spec = rank.spec
    return Failed(
        f"{spec['label']} on {spec['host']} is not ready after {duration(waited)}",
        evidence="; ".join(filter(None, [f"Its stage: {rank.stage}", rank.why])),
        fix=f"It is still running. `fleet up` waits for it again; `fleet logs {spec['role']}` shows its log.",
    )
