"""Stop processes in the reverse of their starting order, and verify it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from fleet.errors import FleetError
from fleet.events import Event, Listener
from fleet.lifecycle.state import ObservedProcess
from fleet.remote.lifecycle import control
from fleet.ssh import Pool


def stop_all(pool: Pool, name: str, processes: Iterable[ObservedProcess], emit: Listener) -> list[FleetError]:
    """A role at a time. If one does not stop, the rest are still stopped, and the errors are returned."""
    errors: list[FleetError] = []
    for _, role in groupby(sorted(processes, key=_order, reverse=True), _order):
        errors += _stop_together(pool, name, list(role), emit)
    return errors


def _order(process: ObservedProcess) -> int:
    return process.spec["order"] if process.spec else 0


def _stop_together(pool: Pool, name: str, processes: Sequence[ObservedProcess], emit: Listener) -> list[FleetError]:
    by_place = {f"{process.id} on {process.host}": process for process in processes}

    def stop(place: str) -> None:
        process = by_place[place]
        label = process.spec["label"] if process.spec else process.id
        if process.alive:
            emit(Event("process", label, "stopping", process.host, "stopping"))
        pool.link(process.host).call(control.stop, name=name, process=process.id)
        if process.alive:
            emit(Event("process", label, "stopped", process.host, "stopped"))

    return [result for result in pool.each(by_place, stop).values() if isinstance(result, FleetError)]
