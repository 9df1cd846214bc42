"""Carry out a change set. Nothing else in fleet stops or starts a process."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fleet.errors import raise_worst
from fleet.events import Listener
from fleet.lifecycle.changes import ChangeSet, Wave
from fleet.lifecycle.chips import held_by_others
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.launch import Launcher
from fleet.lifecycle.options import Options
from fleet.lifecycle.stop import stop_all
from fleet.remote.types import DeploymentRecord


@dataclass(frozen=True)
class Applied:
    """What has been done to the hosts."""

    record: DeploymentRecord | None = None  # once it is written
    touched: frozenset[str] = frozenset()  # the ids of the processes that were stopped or started


class Applier:
    """`apply` does it all. A playbook may call `write_record` and `stop_first_wave` earlier; each acts only once."""

    def __init__(
        self,
        hosts: DeploymentHosts,
        changes: ChangeSet,
        options: Options,
        emit: Listener,
        earlier: Applied | None = None,
    ) -> None:
        """`earlier` is what the same playbook has done before this change set."""
        self.changes = changes
        self.state = changes.state  # with the new record, once that is written
        self.applied = earlier or Applied()
        self._hosts, self._options, self._emit = hosts, options, emit
        self._has_recorded = self._has_stopped = False
        # The checks decide whether to share chips with another job. After a stop, only these may stay busy.
        specs = [spec for instance in changes.starting for spec in instance.specs]
        untouched = [spec for spec in specs if spec["id"] not in self.applied.touched]
        self.shared_chips = held_by_others(hosts.pool, changes.state, untouched)

    def apply(self) -> Applied:
        self.write_record()
        self.stop_first_wave()
        self._drop_vacated_hosts()
        first, *later = self.changes.waves
        self._start(first)
        for wave in later:
            self._stop(wave)
            self._start(wave)
        return self.applied

    def write_record(self) -> None:
        """This comes first, so that `down` finds whatever happens after it."""
        if self._has_recorded:
            return
        if self.changes.record:
            self.state = self._hosts.record_launch(self.state, self.changes.record)
            self.applied = replace(self.applied, record=self.changes.record)
        if self._options.take_over:
            self._hosts.hand_over(self.state, self._options.owner)
        self._has_recorded = True

    def stop_first_wave(self) -> None:
        if not self._has_stopped:
            self._stop(self.changes.waves[0])
            self._has_stopped = True

    def _drop_vacated_hosts(self) -> None:
        record = self.changes.record
        if record and self.changes.vacated:
            kept = {host: entry for host, entry in record["hosts"].items() if host not in self.changes.vacated}
            self.state = self._hosts.record_launch(
                self.state, {**record, "hosts": kept, "serial": record["serial"] + 1}
            )

    def _stop(self, wave: Wave) -> None:
        self._touch({process.id for process in wave.stop if process.alive})
        raise_worst(stop_all(self._hosts.pool, self._hosts.name, wave.stop, self._emit))

    def _start(self, wave: Wave) -> None:
        launcher = Launcher(self._hosts, wave, self._options, self._emit, self.applied.touched, self.shared_chips)
        try:
            launcher.run()
        finally:
            self._touch(launcher.touched)

    def _touch(self, processes: set[str]) -> None:
        self.applied = replace(self.applied, touched=self.applied.touched | processes)
