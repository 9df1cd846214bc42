"""Follow the ranks of one instance until one of them dies or the launch is over."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from fleet.errors import Failed, FleetError
from fleet.events import Event
from fleet.lifecycle.specs import InstanceSpec
from fleet.records import ProcessSpec
from fleet.tasks.rollout import Rollout
from fleet.text import duration

STALL_SECONDS = 300
_REVISED = ("label", "host", "order", "retries", "gate", "milestones")  # these change without a restart


class Died(Exception):
    """A rank ended, or found a stranger on its port."""

    def __init__(self, spec: ProcessSpec, report: dict[str, Any]) -> None:
        self.spec, self.report = spec, report


@dataclass
class _Rank:
    spec: ProcessSpec
    stage: str = "starting"
    percent: float | None = None
    why: str = ""
    passed: bool = False
    shown: Event | None = None


def watch(rollout: Rollout, unit: InstanceSpec, deadline: float | None) -> Generator[bool, None, None]:
    """Yield whether the whole instance is ready, several times a second. Raises Died, or Failed at the timeout."""
    ranks = {spec["id"]: _Rank(spec) for spec in unit.specs}
    reports: queue.SimpleQueue[tuple[_Rank, Any]] = queue.SimpleQueue()
    began = moved = time.monotonic()
    with ExitStack() as streams:
        for rank in ranks.values():
            revise = {key: value for key, value in rank.spec.items() if key in _REVISED}
            link = rollout.pool.link(rank.spec["host"])
            stream = link.stream(
                "lifecycle.readiness.watch", name=rollout.plan.name, process=rank.spec["id"], revise=revise
            )
            streams.enter_context(closing(stream))
            threading.Thread(target=_forward, args=(rank, stream, reports), daemon=True).start()
        while True:
            try:
                # Short at first, so that an `up` with nothing to start does not wait here.
                _absorb(*reports.get(timeout=min(0.002 + (time.monotonic() - began) / 10, 0.05)))
            except queue.Empty:
                pass
            else:
                moved = time.monotonic() if _show(rollout, list(ranks.values())) else moved
            waiting = [rank for rank in ranks.values() if not rank.passed]
            now = time.monotonic()
            if waiting and now > (deadline or began + waiting[0].spec["gate"]["timeout"]):
                raise _timed_out(waiting[0], now - began)
            if waiting and now > moved + STALL_SECONDS:
                spec, moved = waiting[0].spec, now
                text = f"{spec['label']} has shown no progress for {duration(STALL_SECONDS)} ({waiting[0].stage})"
                rollout.emit(Event("warning", spec["label"], f"{text}: fleet logs {spec['role']}", spec["host"]))
            yield not waiting


def _forward(rank: _Rank, stream: Iterator[Any], reports: queue.SimpleQueue[tuple[_Rank, Any]]) -> None:
    try:
        for report in stream:
            reports.put((rank, report))
    except FleetError as error:
        reports.put((rank, error))


def _absorb(rank: _Rank, report: Any) -> None:
    if isinstance(report, FleetError):
        raise report
    if "ending" in report or report["verdict"] == "foreign":
        raise Died(rank.spec, report)
    rank.stage, rank.percent, rank.why = report["stage"], report["percent"], report["why"]
    rank.passed = report["verdict"] == "ready"


def _show(rollout: Rollout, ranks: list[_Rank]) -> bool:
    """Report the ranks that moved on. One with no probe of its own is ready when the others are."""
    moved = False
    for rank in ranks:
        ready = rank.passed and (rank.spec["gate"]["kind"] != "alive" or all(other.passed for other in ranks))
        fraction = None if ready or rank.percent is None else rank.percent / 100
        state, stage = ("ready", "ready") if ready else ("starting", rank.stage)
        event = Event("process", rank.spec["label"], stage, rank.spec["host"], state, fraction)
        if event != rank.shown:
            rank.shown, moved = event, True
            rollout.emit(event)
    return moved


def _timed_out(rank: _Rank, waited: float) -> Failed:
    spec = rank.spec
    return Failed(
        f"{spec['label']} on {spec['host']} is not ready after {duration(waited)}",
        evidence="; ".join(filter(None, [f"Its stage: {rank.stage}", rank.why])),
        fix=f"It is still running. `fleet up` waits for it again; `fleet logs {spec['role']}` shows its log.",
    )
