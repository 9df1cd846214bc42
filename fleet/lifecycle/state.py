"""Ask the hosts what they hold of a deployment, following their records to hosts that the caller did not name."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.errors import FleetError, Refused
from fleet.inventory import Inventory, Ssh
from fleet.records import DeploymentRecord, HostEntry, ProcessRef, ProcessSpec, as_record
from fleet.ssh import Pool
from fleet.text import duration


@dataclass(frozen=True)
class ObservedProcess:
    """The latest attempt of a process, as `remote/attempts.survey` describes it."""

    via: str  # the pool's name for its host
    id: str
    attempt: int
    state: str
    why: str
    ending: dict[str, Any] | None
    alive: bool
    tidy: bool
    pid: int | None
    pids: list[int]
    devices: list[int]
    ports: list[int]
    age: float | None
    owner: str | None
    spec: ProcessSpec
    tries: int = 1  # since it was last stopped on purpose


def entries_of(inventory: Inventory, hosts: Iterable[str]) -> dict[str, HostEntry]:
    return {
        host: HostEntry(address=inventory.hosts[host].address, ssh=inventory.ssh_of(host).model_dump(exclude_none=True))
        for host in hosts
    }


def _same_login(one: HostEntry, other: HostEntry) -> bool:
    return one["address"] == other["address"] and all(
        one["ssh"].get(key) == other["ssh"].get(key) for key in ("host", "port", "user")
    )


@dataclass
class DeploymentState:
    pool: Pool
    name: str
    hosts: dict[str, HostEntry] = field(default_factory=dict)
    bookmark: DeploymentRecord | None = None
    surveys: dict[str, dict[str, Any]] = field(default_factory=dict)
    errors: dict[str, FleetError] = field(default_factory=dict)
    locked: list[str] = field(default_factory=list)
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def survey(self, holder: str | None = None, required: Iterable[str] = ()) -> DeploymentState:
        """Look at every host; with a `holder`, under the deployment's lock. Only `required` hosts must answer."""
        waiting = list(self.hosts)
        while waiting:
            for host in waiting:
                self.pool.add(host, Ssh(**self.hosts[host]["ssh"]))
            if holder:
                self._keep(self.pool.each(waiting, self.pool.link), required)
                self._lock([host for host in waiting if host not in self.errors], holder, required)
            waiting = [host for host in waiting if host not in self.errors]
            self.surveys.update(self._keep(self.pool.each(waiting, self._ask), required))
            waiting = self._add_recorded_hosts()
        return self

    def _ask(self, host: str) -> Any:
        return self.pool.link(host).call("lifecycle.control.survey", name=self.name)

    def _keep(self, results: Mapping[str, Any], required: Iterable[str]) -> dict[str, Any]:
        self.errors.update({host: result for host, result in results.items() if isinstance(result, FleetError)})
        for host in required:
            if host in self.errors:
                raise self.errors[host]
        return {host: result for host, result in results.items() if host not in self.errors}

    def _lock(self, hosts: list[str], holder: str, required: Iterable[str]) -> None:
        for host in hosts:
            try:
                link = self.pool.link(host)
                other = link.call("lifecycle.claims.lock", name=self.name, holder={"who": holder, "run": self.run})
            except FleetError as error:
                self._keep({host: error}, required)
                continue
            if other is not None:
                who = (
                    f"{other['who']} has been changing it for {duration(max(0, other['age']))}"
                    if "who" in other
                    else ""
                )
                raise Refused(
                    f"{self.name} is locked on {host}",
                    evidence=who,
                    fix="Wait for that command. Its lock goes when it ends, or 25 s after it loses its link.",
                )
            self.locked.append(host)

    def unlock(self) -> None:
        held, self.locked = self.locked, []
        self.pool.each(held, lambda host: self.pool.link(host).call("lifecycle.claims.unlock", name=self.name))

    def _add_recorded_hosts(self) -> list[str]:
        added = []
        for record in (self.record, self.bookmark):
            for host, entry in record["hosts"].items() if record and not record["down"] else ():
                key = f"{host}@{entry['address']}" if host in self.hosts else host
                if self._match(host, entry) is None and key not in self.hosts:
                    self.hosts[key] = self._with_our_login(entry)
                    added.append(key)
        return added

    def _with_our_login(self, entry: HostEntry) -> HostEntry:
        """A colleague's record names their key files; ours have to do."""
        files = [entry["ssh"][key] for key in ("key", "known_hosts") if key in entry["ssh"]]
        with contextlib.suppress(OSError):
            if self.bookmark and all(Path(file).exists() for file in files):
                return entry
        ours = next(iter(self.hosts.values()))["ssh"]
        login = {key: value for key, value in ours.items() if key not in ("host", "port", "python")}
        route = {key: value for key, value in entry["ssh"].items() if key in ("host", "port", "user", "python")}
        return HostEntry(address=entry["address"], ssh={**login, **route})

    @property
    def stored(self) -> list[DeploymentRecord]:
        return list(filter(None, (as_record(survey["deployment"]) for survey in self.surveys.values())))

    @property
    def record(self) -> DeploymentRecord | None:
        """The hosts' newest record. The controller's copy counts only for hosts that cannot speak."""
        candidates = self.stored
        if self.bookmark and (self.errors or not candidates):
            candidates.append(self.bookmark)
        return max(candidates, key=lambda record: record["serial"], default=None)

    def via(self, host: str) -> str | None:
        """The pool's name for a host of the record, whose owner may call it something else."""
        record = self.record
        return self._match(host, record["hosts"][host]) if record and host in record["hosts"] else None

    def reach(self, host: str) -> str:
        """The name to dial it by: the pool's, or else its own."""
        return self.via(host) or host

    def _match(self, host: str, entry: HostEntry) -> str | None:
        alike = [key for key, ours in self.hosts.items() if _same_login(entry, ours)]
        for key, survey in self.surveys.items():
            stored = as_record(survey["deployment"])
            if stored and survey["deployment"].get("here") == host and stored["hosts"].get(host) == entry:
                alike.append(key)
        return host if host in alike else next(iter(alike), None)

    @property
    def sightings(self) -> list[ObservedProcess]:
        return self._sightings()

    def _sightings(self, process: str | None = None) -> list[ObservedProcess]:
        """Every process once, even where two hosts of an inventory are one machine."""
        names: dict[str, list[str]] = {}
        for host, survey in self.surveys.items():
            names.setdefault(survey["site"] or host, []).append(host)
        return [
            ObservedProcess(via=seen["spec"].get("host") if seen["spec"].get("host") in hosts else hosts[0], **seen)
            for hosts in names.values()
            for seen in self.surveys[hosts[0]]["processes"]
            if process in (None, seen["id"])
        ]

    def sighting(self, slot: ProcessRef) -> ObservedProcess | None:
        site = self.surveys.get(self.via(slot["host"]) or "", {}).get("site")
        return next((s for s in self._sightings(slot["id"]) if self.surveys[s.via]["site"] == site), None)

    def check_owner(self, owner: str, take_over: bool) -> None:
        owners = {record["owner"] for record in self.stored if not record["down"]}
        owners = owners or {seen.owner for seen in self.sightings if seen.alive and seen.owner}
        if owners - {owner} and not take_over:
            raise Refused(
                f"{self.name} belongs to {', '.join(sorted(owners - {owner}))}, and you are {owner}",
                fix="Ask them, then add --take-over. Or run a deployment of your own with `fleet up --name`.",
            )

    def store(self, record: DeploymentRecord, hosts: Iterable[str]) -> list[FleetError]:
        """Write a record to hosts, each told what it is called there."""
        called = {self._match(host, entry): host for host, entry in record["hosts"].items()}

        def write(host: str) -> None:
            stored = {**record, "here": called.get(host)}
            self.pool.link(host).call("lifecycle.control.record", name=self.name, deployment=stored)
            self.surveys[host]["deployment"] = stored

        return [error for error in self.pool.each(list(hosts), write).values() if isinstance(error, FleetError)]
