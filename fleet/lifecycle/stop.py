"""Stop processes in the reverse of their starting order, and verify it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from fleet.errors import FleetError
from fleet.events import Event, Listener
from fleet.lifecycle.state import ObservedProcess
from fleet.ssh import Pool


def stop_all(pool: Pool, name: str, sightings: Iterable[ObservedProcess], emit: Listener) -> list[FleetError]:
    """A role at a time. One that will not stop does not spare the rest; the errors come back."""
    errors: list[FleetError] = []
    untidy = sorted((s for s in sightings if s.alive or not s.tidy), key=_order, reverse=True)
    for _, role in groupby(untidy, _order):
        together = {f"{sighting.id} on {sighting.via}": sighting for sighting in role}
        results = pool.each(together, lambda key, among=together: _stop(pool, name, among[key], emit))  # type: ignore[misc]
        errors += [result for result in results.values() if isinstance(result, FleetError)]
    return errors


def _order(sighting: ObservedProcess) -> int:
    return sighting.spec.get("order", 0)


def _stop(pool: Pool, name: str, sighting: ObservedProcess, emit: Listener) -> None:
    label = sighting.spec.get("label", sighting.id)
    if sighting.alive:
        emit(Event("process", label, "stopping", sighting.via, "stopping"))
    pool.link(sighting.via).call("lifecycle.control.stop", name=name, process=sighting.id)
    if sighting.alive:
        emit(Event("process", label, "stopped", sighting.via, "stopped"))
