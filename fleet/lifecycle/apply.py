"""Carry out a change set. Nothing else in fleet stops or starts a process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from fleet.errors import Failed, FleetError, Refused, raise_worst
from fleet.events import Event, Listener
from fleet.lifecycle.changes import ChangeSet, Undo, Wave
from fleet.lifecycle.chips import held_by_others
from fleet.lifecycle.decide import decide_undo
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.launch import Launcher
from fleet.lifecycle.options import Options
from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.rolling.switch import Switcher
from fleet.lifecycle.state import ObservedProcess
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
        self._switcher = Switcher(hosts, changes, options.api_key, emit, self._start, self._stop)
        self._has_recorded = self._has_stopped = False
        # The checks decide whether to share chips with another job. After a stop, only these may stay busy.
        specs = [spec for instance in changes.starting for spec in instance.specs]
        untouched = [spec for spec in specs if spec["id"] not in self.applied.touched]
        self.shared_chips = held_by_others(hosts.pool, changes.state, untouched)

    def apply(self) -> Applied:
        self.write_record()
        first, *later = self.changes.waves
        with self._undoing_on_failure():
            self._empty_first_wave()
            self._drop_vacated_hosts(after=first)
            self._start(first)
            self._switcher.let_in(first.let_in)
        self._switcher.retire(first.let_in)
        for wave in later:
            self._stop(wave.stop)
            self._drop_vacated_hosts(after=wave)
            with self._saying_what_serves(first):
                self._start(wave)
                self._switcher.let_in(wave.let_in)
            self._switcher.retire(wave.let_in)
        return self.applied

    def write_record(self) -> None:
        """This comes first, so that `down` finds whatever happens after it."""
        if self._has_recorded:
            return
        if self.changes.outage:
            self._emit(Event("warning", text=str(self.changes.outage)))
        if self.changes.record:
            self.state = self._hosts.record_launch(self.state, self.changes.record)
            self.applied = replace(self.applied, record=self.changes.record)
        if self._options.take_over:
            self._hosts.hand_over(self.state, self._options.owner)
        self._has_recorded = True

    def stop_first_wave(self) -> None:
        """What can be undone is left to `apply`, which sees it through."""
        if not self.changes.undo:
            self._empty_first_wave()

    def _empty_first_wave(self) -> None:
        if not self._has_stopped:
            self._switcher.retire_unused()
            self._switcher.take_out(self.changes.waves[0].take_out)
            self._stop(self.changes.waves[0].stop)
            self._has_stopped = True

    @contextmanager
    def _undoing_on_failure(self) -> Iterator[None]:
        """After an interrupt or a silent host nothing is undone: the old half serves, and the next command goes on."""
        undo = self.changes.undo
        if undo is None or not self._has_scripts(undo):
            yield
            return
        try:
            yield
        except (Failed, Refused) as error:
            self._emit(Event("warning", text=f"{error.message}. The first wave is being put back as it was."))
            try:
                self._put_back(undo)
            except FleetError as second:
                outcome = f"It could not be put back: {second.message}. `fleet status` shows what still serves."
            else:
                outcome = "Since then, the processes were put back as they were, so that log needs --previous."
            raise Failed(error.message, evidence=error.evidence, fix=f"{error.fix}\n{outcome}".strip()) from None

    def _has_scripts(self, undo: Undo) -> bool:
        """They are fetched now, because new attempts are about to take their place on the hosts."""
        owners = {spec["id"]: instance for instance in undo.instances for spec in instance.specs}
        try:
            self._hosts.pool.all(owners, lambda process: owners[process].scripts(process))
        except Failed as error:
            self._emit(Event("warning", text=f"If this change fails, only `fleet rollback` undoes it: {error.message}"))
            return False
        return True

    @contextmanager
    def _saying_what_serves(self, first: Wave) -> Iterator[None]:
        try:
            yield
        except Failed:
            if first.let_in and self.changes.undo:
                self._emit(Event("warning", text="The first wave goes on serving. `fleet rollback` goes back."))
            raise

    def _put_back(self, undo: Undo) -> None:
        state = self._hosts.survey()
        changes = decide_undo(undo, stored_instances(self._hosts.pool, state), state)
        applier = Applier(self._hosts, changes, replace(self._options, timeout=None), self._emit, self.applied)
        applier.shared_chips = self.shared_chips
        try:
            applier.apply()
        finally:
            self.state, self.applied = applier.state, applier.applied

    def _drop_vacated_hosts(self, after: Wave) -> None:
        record = self.changes.record
        if record and self.changes.vacated and after is self.changes.waves[-1]:
            kept = {host: entry for host, entry in record["hosts"].items() if host not in self.changes.vacated}
            self.state = self._hosts.record_launch(
                self.state, {**record, "hosts": kept, "serial": record["serial"] + 1}
            )

    def _stop(self, processes: Sequence[ObservedProcess]) -> None:
        self._touch({process.id for process in processes if process.alive})
        raise_worst(stop_all(self._hosts.pool, self._hosts.name, processes, self._emit))

    def _start(self, wave: Wave) -> None:
        launcher = Launcher(self._hosts, wave, self._options, self._emit, self.applied.touched, self.shared_chips)
        try:
            launcher.run()
        finally:
            proxies = [instance.specs[0] for instance in wave.starting if instance.is_behind_gateway]
            slots = {proxy["id"]: f"{proxy['role']}.0.0" for proxy in proxies}
            self._touch({slots.get(process, process) for process in launcher.touched})  # both slots are one proxy

    def _touch(self, processes: set[str]) -> None:
        self.applied = replace(self.applied, touched=self.applied.touched | processes)
