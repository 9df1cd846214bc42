"""What the hosts reported of a deployment at one moment. Pure.

A host can have two names. The record may say `a3-0`, while a colleague connected to it as `10.0.0.1`. The second is
its connection name: the key by which the pool, and every mapping here, knows the host.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fleet.errors import FleetError, Refused
from fleet.records import as_record, has_gateway, instance_of
from fleet.remote.types import DeploymentRecord, Ending, HostEntry, ProcessRef, ProcessSpec, ProcessState, Survey


class NotOurs(Refused):
    """The deployment has another owner."""


@dataclass(frozen=True)
class ObservedProcess:
    """The latest attempt of a process: a ProcessReport, and the connection name of the host that gave it."""

    host: str
    id: str
    attempt: int
    tries: int
    state: ProcessState
    why: str
    ending: Ending | None
    alive: bool
    tidy: bool
    pid: int | None
    pids: list[int]
    devices: list[int]
    ports: list[int]
    age: float | None
    owner: str | None
    spec: ProcessSpec | None
    route: str | None = None

    @property
    def kind(self) -> str:
        """Empty if its record is damaged."""
        return self.spec["kind"] if self.spec else ""

    @property
    def instance(self) -> str:
        return instance_of(self.id)

    @property
    def needs_stopping(self) -> bool:
        """A process that died can still leave a container, files or a claim."""
        return self.alive or not self.tidy


@dataclass(frozen=True)
class DeploymentState:
    name: str
    hosts: Mapping[str, HostEntry]
    surveys: Mapping[str, Survey]  # of the hosts that answered
    errors: Mapping[str, FleetError] = field(default_factory=dict)  # of those that did not
    local_record: DeploymentRecord | None = None

    @cached_property
    def stored(self) -> dict[str, DeploymentRecord]:
        """The record on each host that has a whole one."""
        found = {host: as_record(survey["deployment"]) for host, survey in self.surveys.items()}
        return {host: record for host, record in found.items() if record}

    @cached_property
    def record(self) -> DeploymentRecord | None:
        """The hosts' newest record. The local record counts only if some host is silent, or none has a record."""
        candidates = list(self.stored.values())
        if self.local_record and (self.errors or not candidates):
            candidates.append(self.local_record)
        newest = max(candidates, key=lambda record: record["serial"], default=None)
        if newest is None or not has_gateway(newest):
            return newest
        return {**newest, "processes": [self._in_its_slot(process) for process in newest["processes"]]}

    @cached_property
    def routed_proxy(self) -> ObservedProcess | None:
        """The proxy that the gateway sends requests to."""
        routes = {(process.host, process.route) for process in self.processes}
        return next((process for process in self.processes if (process.host, process.id) in routes), None)

    def _in_its_slot(self, recorded: ProcessRef) -> ProcessRef:
        """A proxy behind a gateway changes slots, and the record is not written again for that."""
        if recorded["kind"] != "proxy":
            return recorded
        slots = [process for process in self.processes if process.spec and "behind" in process.spec]
        in_use = self.routed_proxy or min(slots, key=lambda process: process.age or 0, default=None)
        if not (in_use and in_use.spec and in_use.spec["role"] == recorded["role"]):
            return recorded
        return {**recorded, "id": in_use.id, "instance": in_use.spec["instance"], "port": in_use.spec["port"]}

    @cached_property
    def processes(self) -> list[ObservedProcess]:
        """Every process once, even where two hosts of an inventory are one machine."""
        machines: dict[str, list[str]] = {}
        for host, survey in self.surveys.items():
            machines.setdefault(survey["machine_id"] or host, []).append(host)
        found = []
        for names in machines.values():
            for report in self.surveys[names[0]]["processes"]:
                launched_on = report["spec"]["host"] if report["spec"] else ""
                found.append(ObservedProcess(launched_on if launched_on in names else names[0], **report))
        return found

    def process(self, wanted: ProcessRef) -> ObservedProcess | None:
        """A process of the record, if its own host reported it."""
        survey = self.surveys.get(self.find_connection(wanted["host"]) or "")
        if survey is None:
            return None
        for process in self.processes:
            if process.id == wanted["id"] and self.surveys[process.host]["machine_id"] == survey["machine_id"]:
                return process
        return None

    def hosts_other_than(self, hosts: Collection[str]) -> list[str]:
        """Those that answered, and are not the same machine as any of these."""
        machines = {self.surveys[host]["machine_id"] for host in hosts if host in self.surveys}
        return [host for host, survey in self.surveys.items() if survey["machine_id"] not in machines]

    def connection_name(self, host: str) -> str:
        """The name by which to dial a host of the record."""
        return self.find_connection(host) or host

    def find_connection(self, host: str) -> str | None:
        if self.record is None or host not in self.record["hosts"]:
            return None
        return self.match(host, self.record["hosts"][host])

    def match(self, host: str, entry: HostEntry) -> str | None:
        """The connection that has this host's login, or whose own record says that it is this host."""
        alike = [name for name, ours in self.hosts.items() if _same_login(entry, ours)]
        for name, record in self.stored.items():
            if record.get("here") == host and record["hosts"].get(host) == entry:
                alike.append(name)
        return host if host in alike else next(iter(alike), None)

    def require_owner(self, owner: str, take_over: bool = False) -> None:
        owners = {record["owner"] for record in self.stored.values() if not record["down"]}
        owners = owners or {process.owner for process in self.processes if process.alive and process.owner}
        if owners - {owner} and not take_over:
            raise NotOurs(
                f"{self.name} belongs to {', '.join(sorted(owners - {owner}))}, and you are {owner}",
                fix="Ask them, then add --take-over. Or run a deployment of your own with `fleet up --name`.",
            )


def _same_login(one: HostEntry, other: HostEntry) -> bool:
    same_route = all(one["ssh"].get(key) == other["ssh"].get(key) for key in ("host", "port", "user"))
    return same_route and one["address"] == other["address"]
