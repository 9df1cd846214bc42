"""One revision in memory, and how it differs from another. Pure."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from fleet.credentials import masked_value
from fleet.errors import BadInput
from fleet.inventory import parse_inventory, to_data, to_yaml
from fleet.lifecycle.differences import differences
from fleet.lifecycle.record import ref_of
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState
from fleet.prepare.tune import knobs_of
from fleet.records import WEIGHTS
from fleet.remote.revisions.types import StoredChange, StoredInstance, StoredRevision, Summary
from fleet.remote.types import DeploymentRecord, HostEntry, ProcessSpec

_OF_ONE_COPY = ("format", "here", "revision")  # keys of a stored record


@dataclass(frozen=True)
class Launch:
    """What a revision launches. Each spec's `host` is a key of the record's `hosts`."""

    record: DeploymentRecord
    instances: list[InstanceSpec]

    @property
    def specs(self) -> list[ProcessSpec]:
        return [spec for instance in self.instances for spec in instance.specs]

    @property
    def tuning(self) -> dict[str, str]:
        try:
            return knobs_of(parse_inventory(self.record["inventory"], self.record["name"]))
        except BadInput:  # a damaged record must not hold up the `up` that replaces it
            return {}

    def renamed(self, names: Mapping[str, str]) -> Launch:
        """With other names for its hosts."""
        instances = [
            replace(instance, specs=[{**spec, "host": names[spec["host"]]} for spec in instance.specs])
            for instance in self.instances
        ]
        return launch_of(self.record, instances, {names[host]: entry for host, entry in self.record["hosts"].items()})

    def with_alerts_of(self, record: DeploymentRecord) -> Launch:
        """Who is told of a failure has nothing to do with what runs, so a rollback must not change it."""
        try:
            ours, theirs = (to_data(parse_inventory(one["inventory"], one["name"])) for one in (self.record, record))
        except BadInput:  # a damaged record must not hold up the rollback that replaces it
            return self
        if ours.pop("alerts", None) == theirs.get("alerts"):
            return self
        if theirs.get("alerts"):
            ours["alerts"] = theirs["alerts"]
        return replace(self, record={**self.record, "inventory": to_yaml(ours)})

    def has_same_details(self, other: Launch) -> bool:
        """Whether even those things agree that restart nothing, such as a timeout or the request of the proof."""
        ours, theirs = (json.dumps([one.record, one.specs], sort_keys=True) for one in (self, other))
        return ours == theirs


def launch_of(record: DeploymentRecord, instances: Sequence[InstanceSpec], hosts: Mapping[str, HostEntry]) -> Launch:
    """Its record lists just these instances, and leaves out who wrote it and when."""
    specs = [spec for instance in instances for spec in instance.specs]
    has_front = record["front"] in {spec["id"] for spec in specs}
    lasting = cast(DeploymentRecord, {key: value for key, value in record.items() if key not in _OF_ONE_COPY})
    own: DeploymentRecord = {
        **lasting,
        "owner": "",
        "serial": 0,
        "time": 0,
        "down": False,
        "path": None,
        "hosts": {spec["host"]: hosts[spec["host"]] for spec in specs},
        "processes": [ref_of(spec) for spec in specs],
        "front": record["front"] if has_front else None,
        "endpoint": record["endpoint"] if has_front else None,
    }
    return Launch(own, list(instances))


def to_stored(summary: Summary, launch: Launch) -> StoredRevision:
    instances = [
        StoredInstance(
            id=instance.id,
            specs=instance.specs,
            after=list(instance.after),
            scripts={spec["id"]: instance.scripts(spec["id"]) for spec in instance.specs},
        )
        for instance in launch.instances
    ]
    return StoredRevision(summary=summary, record=launch.record, instances=instances)


def from_stored(stored: StoredRevision) -> Launch:
    instances = [
        InstanceSpec(instance["id"], instance["specs"], instance["scripts"].__getitem__, tuple(instance["after"]))
        for instance in stored["instances"]
    ]
    return Launch(stored["record"], instances)


def summarize(launch: Launch, before: Launch | None, number: int, owner: str, now: float) -> Summary:
    return Summary(
        number=number,
        time=now,
        edition=0,
        owner=owner,
        outcome="launched",
        restores=None,
        changes=changes_between(before, launch),
        commits={fork: commit for spec in launch.specs for fork, commit in commits_of(spec).items()},
        images=sorted({image for spec in launch.specs if (image := spec["place"]["image"])}),
    )


def commits_of(spec: ProcessSpec) -> dict[str, str]:
    return {
        name: spec.get("checkouts", {}).get(name) or masked_value("", pinned) for name, pinned in forks_of(spec).items()
    }


def forks_of(spec: ProcessSpec) -> dict[str, str]:
    """By entry of `install`: a commit, a hash of files, or a pin."""
    return {name: pinned for name, pinned in spec["settings"]["identity"].items() if name not in ("image", WEIGHTS)}


def changes_between(before: Launch | None, after: Launch) -> list[StoredChange]:
    """Empty if they launch the same. Values that look like secrets are masked, as in `fleet plan`."""
    old, changes = _by_id(before) if before else {}, []
    for subject, instance in _by_id(after).items():
        if subject not in old:
            changes.append(StoredChange(subject=subject, action="start", reasons=[f"on {_hosts(instance)}"]))
        elif reasons := list(dict.fromkeys(_reasons(old.pop(subject), instance))):
            changes.append(StoredChange(subject=subject, action="restart", reasons=reasons))
    changes += [StoredChange(subject=instance, action="remove", reasons=[]) for instance in old]
    if before and (reasons := _tuning_changes(before, after)):
        changes.append(StoredChange(subject="tuning", action="prepare", reasons=reasons))
    return changes


def _by_id(launch: Launch) -> dict[str, InstanceSpec]:
    """A proxy behind a gateway is the same in either slot."""
    return {f"{one.specs[0]['role']}.0" if one.is_behind_gateway else one.id: one for one in launch.instances}


def without_unused_proxies(attempts: Sequence[InstanceSpec], state: DeploymentState) -> list[InstanceSpec]:
    """An interrupted change may have left a second proxy behind the gateway. The record names the one in use."""
    recorded = {process["id"] for process in state.record["processes"]} if state.record else set()
    return [one for one in attempts if not one.is_behind_gateway or one.specs[0]["id"] in recorded]


def _reasons(old: InstanceSpec, new: InstanceSpec) -> Iterator[str]:
    if [spec["host"] for spec in old.specs] != [spec["host"] for spec in new.specs]:
        yield f"hosts of its ranks: {_hosts(old)} → {_hosts(new)}"
    for before, after in zip(old.specs, new.specs, strict=False):
        yield from differences(before, after)


def _hosts(instance: InstanceSpec) -> str:
    hosts = [spec["host"] for spec in instance.specs]
    counts = {host: hosts.count(host) for host in hosts}
    return ", ".join(host if count == 1 else f"{host} ({count} ranks)" for host, count in counts.items())


def _tuning_changes(before: Launch, after: Launch) -> list[str]:
    if before.record["inventory"] == after.record["inventory"]:
        return []
    old, new = before.tuning, after.tuning
    knobs = [knob for knob in {**old, **new} if old.get(knob) != new.get(knob)]
    return [f"{knob}: {old.get(knob, '(none)')} → {new.get(knob, '(none)')}" for knob in knobs]
