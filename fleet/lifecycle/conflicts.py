"""Refusals to start a process onto chips or ports that another holds. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from fleet.errors import Refused
from fleet.lifecycle.changes import ChangeSet
from fleet.records import instance_of
from fleet.remote.types import Claim, ProcessSpec
from fleet.text import ranges


def require_unclaimed(changes: ChangeSet) -> None:
    """No other deployment may hold what the starting processes need, and nor may what --only leaves running."""
    left_alone = {change.subject for change in changes.held_back}
    for instance in changes.starting:
        for spec in instance.specs:
            survey = changes.state.surveys[spec["host"]]
            for claim in survey["claims"]:
                refuse_claim(spec, claim)
            for ours in survey["processes"]:
                if ours["alive"] and instance_of(ours["id"]) in left_alone:
                    _refuse_overlap(spec, ours["devices"], ours["ports"], f"{ours['id']} of {ours['owner']}")


def require_free_after_crash(changes: ChangeSet, held_by_others: Mapping[str, set[int]]) -> None:
    """For `restart`, which runs no checks: a colleague may have taken the chips of a process that died."""
    alive = {process.id for process in changes.state.processes if process.alive}
    for instance in changes.starting:
        for spec in instance.specs:
            taken = held_by_others.get(spec["host"], set()) & set(spec["devices"])
            if taken and spec["id"] not in alive:
                raise chips_taken(instance.id, spec["host"], taken)


def refuse_claim(spec: ProcessSpec, claim: Claim) -> None:
    _refuse_overlap(spec, claim["devices"], claim["ports"], f"{claim['name']} of {claim['owner']}")


def chips_taken(instance: str, host: str, chips: Collection[int]) -> Refused:
    return Refused(
        f"{instance} is not started: chips {ranges(sorted(chips))} on {host} are in use",
        fix="`fleet ls` shows by what. Run `fleet up` once they are free.",
    )


def _refuse_overlap(spec: ProcessSpec, devices: list[int], ports: list[int], holder: str) -> None:
    same_chips, same_ports = set(devices) & set(spec["devices"]), set(ports) & set(spec["ports"])
    if same_chips or same_ports:
        what = f"chips {ranges(sorted(same_chips))}" if same_chips else f"port {min(same_ports)}"
        raise Refused(
            f"{spec['label']} needs {what} on {spec['host']}, which {holder} holds",
            fix="`fleet ls` shows who holds what. Choose other chips or ports, or ask them to run `fleet down`.",
        )
