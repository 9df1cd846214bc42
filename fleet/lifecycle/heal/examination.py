"""What the watcher sees of a deployment in one round. It changes nothing."""

from __future__ import annotations

from collections.abc import Collection

from fleet.errors import Refused
from fleet.lifecycle.client import Client
from fleet.lifecycle.heal.hangs import Hang, find_frozen, find_hangs, read_vitals
from fleet.lifecycle.heal.memory import Busy
from fleet.lifecycle.heal.triage import instances_of, subject_of, with_hangs
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.revisions.history import History
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.remote.types import DeploymentRecord
from fleet.remote.watch.types import Memory

PROBE_SECONDS = 30
PROBE_EVERY_SECONDS = 60  # each probe is a request in the engine's log and metrics


class Examination:
    def __init__(self, hosts: DeploymentHosts, state: DeploymentState, api_key: str) -> None:
        self._hosts, self._api_key = hosts, api_key
        self.state, self.vitals = state, read_vitals(hosts.pool, state)
        self.hangs: list[Hang] = []

    @property
    def record(self) -> DeploymentRecord:
        assert self.state.record
        return self.state.record

    @property
    def client(self) -> Client:
        return Client(self._hosts.pool, self.state, self.record, self._api_key)

    @property
    def state_with_hangs(self) -> DeploymentState:
        return with_hangs(self.state, self.hangs)

    def ranks(self, instance: str) -> list[ObservedProcess]:
        return list(filter(None, map(self.state.process, instances_of(self.record).get(instance, []))))

    def subject(self, instance: str) -> str:
        ranks = instances_of(self.record).get(instance)
        return subject_of(ranks) if ranks else instance

    def is_healthy(self, instance: str) -> bool:
        ranks = [self.state.process(rank) for rank in instances_of(self.record).get(instance, [])]
        is_ready = bool(ranks) and all(rank and rank.state == "ready" for rank in ranks)
        return is_ready and all(hang.instance != instance for hang in self.hangs)

    def revision_has_worked(self) -> bool:
        history = History(self._hosts.pool, self.state)
        summary = history.summaries.get(history.current_number or 0)
        return summary is not None and summary["outcome"] in ("ready", "verified")

    def look_for_hangs(self, memory: Memory, now: float, always_probe: bool) -> None:
        is_due = memory["probed"] is None or now - memory["probed"] >= PROBE_EVERY_SECONDS
        if always_probe or is_due or memory["problems"]:
            memory["probed"] = now
            self.hangs, memory["silences"] = find_hangs(
                self.client, self.vitals, PROBE_SECONDS, memory["silences"], now
            )
        else:
            self.hangs = find_frozen(self.client, self.vitals)

    def look_again(self, lock_for: str | None = None) -> None:
        """A hang is over if its process has been replaced, or has been continued."""
        before, vitals = self.state, self.vitals
        self.state = self._hosts.survey(lock_for=lock_for)
        self.vitals = read_vitals(self._hosts.pool, self.state)
        same = {process for _, process, _ in _attempts(before, before.surveys) & _attempts(self.state, before.surveys)}
        thawed = {key[1] for key, own in vitals.items() if own["stopped"] != self.vitals.get(key, own)["stopped"]}
        self.hangs = [hang for hang in self.hangs if hang.spec["id"] in same - thawed]

    def lock(self, who: str) -> None:
        """Take the deployment's lock, and look again. Raises Busy if someone else has acted meanwhile."""
        before, record = self.state, self.record
        try:
            self.look_again(lock_for=who)
        except Refused as error:
            raise Busy(error.message, evidence=error.evidence) from None
        hosts = self.state.surveys
        is_same_record = (self.record["serial"], self.record["down"]) == (record["serial"], record["down"])
        if not is_same_record or _attempts(self.state, hosts) != _attempts(before, hosts):
            raise Busy(f"{self.state.name} has just changed, so this round is skipped")


def _attempts(state: DeploymentState, hosts: Collection[str]) -> set[tuple[str, str, int]]:
    return {(process.host, process.id, process.attempt) for process in state.processes if process.host in hosts}
