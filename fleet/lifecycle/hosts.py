"""The hosts of one deployment: lock them, ask what runs there, and write the record."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from fleet import records
from fleet.errors import FleetError, Refused, raise_worst
from fleet.inventory import Inventory, Ssh
from fleet.lifecycle.state import DeploymentState
from fleet.remote.lifecycle import claims, control, report
from fleet.remote.types import DeploymentRecord, HostEntry, LockHolder, SshSettings, Survey
from fleet.ssh import Pool
from fleet.text import duration

T = TypeVar("T")

CLASH_SECONDS = 10  # a holder that is younger than this may be about to give its locks back
RETRY_SECONDS = 0.2


class Locked(Refused):
    """Another command is changing the deployment."""


def entries_of(inventory: Inventory, hosts: Iterable[str]) -> dict[str, HostEntry]:
    return {
        host: HostEntry(
            address=inventory.hosts[host].address,
            ssh=cast(SshSettings, inventory.ssh_of(host).model_dump(exclude_none=True)),
        )
        for host in hosts
    }


class DeploymentHosts:
    """It lasts for one verb. A host that fails once is not asked again."""

    def __init__(
        self,
        pool: Pool,
        name: str,
        entries: Mapping[str, HostEntry],
        local_key: str,
        local_record: DeploymentRecord | None,
    ) -> None:
        self.pool, self.name = pool, name
        self.entries: dict[str, HostEntry] = {}
        self.local_record = local_record
        self._local_key = local_key
        self._errors: dict[str, FleetError] = {}
        self._locked: list[str] = []
        self._run = uuid.uuid4().hex
        for host, entry in entries.items():
            self.add(host, entry)

    def add(self, host: str, entry: HostEntry) -> None:
        self.entries[host] = entry
        self.pool.add(host, Ssh(**entry["ssh"]))

    def with_our_login(self, entry: HostEntry, may_be_ours: bool = True) -> HostEntry:
        """A colleague's record names their key files, so we take only the route from it."""
        files = filter(None, [entry["ssh"].get("key"), entry["ssh"].get("known_hosts")])
        with contextlib.suppress(OSError):
            if may_be_ours and self.local_record and all(Path(file).exists() for file in files):
                return entry
        ours = next(iter(self.entries.values()))["ssh"]
        login = {key: value for key, value in ours.items() if key not in ("host", "port", "python")}
        route = {key: value for key, value in entry["ssh"].items() if key in ("host", "port", "user", "python")}
        return HostEntry(address=entry["address"], ssh=cast(SshSettings, {**login, **route}))

    def survey(self, lock_for: str | None = None, required: Collection[str] = ()) -> DeploymentState:
        """Ask every host, and any other that their records name. Only the `required` hosts must answer.

        With `lock_for`, each host is first locked in that owner's name.
        """
        surveys: dict[str, Survey] = {}
        waiting = list(self.entries)
        while True:
            if lock_for:
                surveys.update(self._lock_and_survey(waiting, lock_for, required))
            surveys.update(self._each([host for host in waiting if host not in surveys], self._survey_host, required))
            state = DeploymentState(self.name, dict(self.entries), surveys, dict(self._errors), self.local_record)
            waiting = self._add_recorded_hosts(state)
            if not waiting:
                return state

    def unlock(self) -> None:
        self._unlock(self._locked)

    def _unlock(self, hosts: list[str]) -> None:
        self._locked = [host for host in self._locked if host not in hosts]
        self.pool.each(hosts, lambda host: self.pool.link(host).call(claims.unlock, name=self.name))

    def record_launch(self, state: DeploymentState, record: DeploymentRecord) -> DeploymentState:
        """Write the record here and on its hosts, and end it on the hosts that it no longer has."""
        records.write_local(self._local_key, record)
        self.local_record = record
        ended: DeploymentRecord = {**record, "down": True, "serial": 0}
        copies = _copies(state, ended, [host for host in state.surveys if host not in record["hosts"]])
        self._store(copies)  # a host that has left cannot hold up the launch
        current = _copies(state, record, [host for host in state.surveys if host in record["hosts"]])
        raise_worst(self._store(current))
        copies.update(current)
        surveys: dict[str, Survey] = {
            host: {**survey, "deployment": copies[host]} for host, survey in state.surveys.items()
        }
        return replace(state, surveys=surveys, local_record=record)

    def record_down(self, state: DeploymentState) -> None:
        """On every host that can take it, since a full disk must not fail `down`."""
        if state.record:
            self._store(_copies(state, {**state.record, "down": True}, state.surveys))
        self.record_down_locally()

    def record_down_locally(self) -> None:
        if self.local_record and not self.local_record["down"]:
            records.write_local(self._local_key, {**self.local_record, "down": True})
        records.drop_if_damaged(self._local_key)

    def hand_over(self, state: DeploymentState, owner: str) -> None:
        """Put the record and the claims in a new owner's name, so that `status` and `ls` agree."""
        record = state.record
        if record and record["owner"] != owner:
            taken: DeploymentRecord = {**record, "owner": owner, "serial": record["serial"] + 1}
            raise_worst(self._store(_copies(state, taken, state.surveys)))
        self.pool.all(
            state.surveys, lambda host: self.pool.link(host).call(claims.hand_over, name=self.name, owner=owner)
        )

    def _survey_host(self, host: str) -> Survey:
        return self.pool.link(host).call(report.survey, name=self.name)

    def _each(self, hosts: Iterable[str], ask: Callable[[str], T], required: Collection[str]) -> dict[str, T]:
        """The answers of the hosts that gave one. The others' errors are kept, or raised if they are required."""
        answers = {}
        for host, result in self.pool.each([host for host in hosts if host not in self._errors], ask).items():
            if isinstance(result, FleetError):
                self._errors[host] = result
            else:
                answers[host] = result
        for host in required:
            if host in self._errors:
                raise self._errors[host]
        return answers

    def _lock_and_survey(self, hosts: list[str], owner: str, required: Collection[str]) -> dict[str, Survey]:
        """All at once. Of two commands that clash, the one that has the first host waits for the other to give way."""
        holder: LockHolder = {"who": owner, "run": self._run}
        surveys: dict[str, Survey] = {}

        def lock(host: str) -> LockHolder | None:
            link = self.pool.link(host)
            self._locked.append(host)  # first, since the survey may fail with the lock taken
            other, survey = link.call(report.lock_and_survey, name=self.name, holder=holder)
            if survey:
                surveys[host] = survey
            else:
                self._locked.remove(host)
            return other

        waiting = [host for host in hosts if host not in self._locked]
        answers, deadline = self._each(waiting, lock, required), time.monotonic() + CLASH_SECONDS
        while taken := {host: other for host, other in answers.items() if other}:
            host, other = next(iter(taken.items()))
            has_first = next(iter(answers)) in surveys
            if not has_first or other.get("age", 0) > CLASH_SECONDS or time.monotonic() > deadline:
                self._unlock(list(surveys))
                raise _locked_by(other, self.name, host)
            time.sleep(RETRY_SECONDS)
            answers = {**answers, **dict.fromkeys(taken), **self._each(taken, lock, required)}
        return surveys

    def _add_recorded_hosts(self, state: DeploymentState) -> list[str]:
        added = []
        for record in (state.record, self.local_record):
            if record is None or record["down"]:
                continue
            for host, entry in record["hosts"].items():
                name = f"{host}@{entry['address']}" if host in self.entries else host
                if state.match(host, entry) is None and name not in self.entries:
                    self.add(name, self.with_our_login(entry))
                    added.append(name)
                    state = replace(state, hosts=dict(self.entries))
        return added

    def _store(self, copies: Mapping[str, DeploymentRecord]) -> list[FleetError]:
        def write(host: str) -> None:
            self.pool.link(host).call(control.record, name=self.name, deployment=copies[host])

        return [result for result in self.pool.each(copies, write).values() if isinstance(result, FleetError)]


def _copies(state: DeploymentState, record: DeploymentRecord, hosts: Iterable[str]) -> dict[str, DeploymentRecord]:
    """Each host's copy of a record says what the record calls that host."""
    called = {state.match(host, entry): host for host, entry in record["hosts"].items()}
    return {host: {**record, "here": called.get(host)} for host in hosts}


def _locked_by(holder: LockHolder, name: str, host: str) -> Refused:
    who = f"{holder['who']} has been changing it for {duration(max(0, holder['age']))}" if "who" in holder else ""
    return Locked(
        f"{name} is locked on {host}",
        evidence=who,
        fix="Wait for that command. Its lock goes when it ends, or 25 s after it loses its link.",
    )
