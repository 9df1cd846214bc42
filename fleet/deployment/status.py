"""From what the hosts reported to a Status. Pure."""

from __future__ import annotations

from typing import cast

from fleet.deployment.results import ProcessStatus, State, Status
from fleet.records import Record, Slot
from fleet.tasks.processes.changes import ended
from fleet.tasks.processes.sites import Sighting, Sites


def slots_of(sites: Sites, record: Record) -> list[tuple[Slot, Sighting | None]]:
    """The recorded processes, then any other that still runs. Each as it was started, where it was."""
    pairs = [(slot, sites.sighting(slot)) for slot in record["processes"]]
    listed = [seen for _, seen in pairs]
    strays = [seen for seen in sites.sightings if seen.alive and seen.spec and seen not in listed]
    return pairs + [(seen.spec, seen) for seen in strays]


def status_of(sites: Sites, record: Record) -> Status:
    processes = [_process(sites, record, slot, seen) for slot, seen in slots_of(sites, record)]
    return Status(record["name"], record["owner"], record["endpoint"], processes)


def _process(sites: Sites, record: Record, slot: Slot, seen: Sighting | None) -> ProcessStatus:
    actual = seen.spec if seen and seen.alive and seen.spec else slot
    place = (slot["role"], slot["instance"], slot["rank"], slot["host"], actual["port"], actual["devices"])
    if error := sites.errors.get(sites.reach(slot["host"])):
        return ProcessStatus(*place, "unknown", detail=error.message)
    if seen is None:
        return ProcessStatus(*place, "stopped", detail="not started")
    identity = seen.spec.get("settings", {}).get("identity", {})
    leftovers = f"; {len(seen.pids)} of its processes still run" if seen.ending and seen.pids else ""
    return ProcessStatus(
        *place,
        state="stopped" if record["down"] and not seen.alive else cast(State, seen.state),
        pid=seen.pid,
        uptime=None if seen.ending else seen.age,
        attempts=seen.attempt,
        commits={name: commit for name, commit in identity.items() if name != "image"},
        detail=(seen.why or ended(seen.ending)) + leftovers,
    )
