"""What fleet's own tasks hand on to each other while a playbook runs.

Each value is made by the first task that needs it, so a playbook can call `launch` alone. In up.yaml each is made
once. A playbook that goes on after a launch or a stop observes and decides again, since the hosts have changed.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from fleet.errors import BadInput
from fleet.events import Event, Listener
from fleet.facts import HostFacts
from fleet.lifecycle.apply import Applied, Applier
from fleet.lifecycle.changes import ChangeSet
from fleet.lifecycle.conflicts import require_unclaimed
from fleet.lifecycle.decide import decide_down, decide_up
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.observe import Observed, observe, observe_again
from fleet.lifecycle.options import Options
from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.revisions.history import Draft, History
from fleet.lifecycle.revisions.images import with_moved_images
from fleet.lifecycle.revisions.launch import launch_of
from fleet.lifecycle.revisions.running import instances_after
from fleet.lifecycle.specs import InstanceSpec, instance_specs
from fleet.lifecycle.state import DeploymentState
from fleet.plan.model import Plan
from fleet.playbook.task import Call
from fleet.prepare.preparation import Preparation, Runtime


class Rollout:
    def __init__(self, hosts: DeploymentHosts, wanted: Plan | None, options: Options, emit: Listener) -> None:
        """`wanted` is None for `down`."""
        self.hosts, self.options, self.emit = hosts, options, emit
        self.observed: Observed | None = None
        self.runtimes: Mapping[str, Runtime] = {}  # by process
        self.host_facts: Mapping[str, HostFacts] = {}  # from the first stage of the checks, for the second
        self.warnings_shown: set[tuple[str, str]] = set()  # each finding's code and message
        self.is_partly_up = False  # `verify` found that --only left a part of the service down
        self.was_verified = False  # the revision has that mark already, which nothing takes away
        self.background = ExitStack()  # work that nothing waits for
        self._wanted = wanted
        self._applier: Applier | None = None
        self._unstored: tuple[History, Draft] | None = None  # the revision that the change set launches
        self._needs_decision = True
        self._hosts_changed = False

    @property
    def has_plan(self) -> bool:
        return self._wanted is not None

    @property
    def plan(self) -> Plan:
        plan = self.observed.plan if self.observed else self._wanted
        if plan is None:
            raise BadInput("this task needs a plan to launch, and `down` has none", fix="Leave it out of the hook.")
        return plan

    @property
    def applied(self) -> Applied:
        return self._applier.applied if self._applier else Applied()

    def observe(self, dry_run: bool) -> Observed:
        lock = not dry_run
        if self.observed is None:
            self.observed = observe(self.hosts, self._wanted, self.options, self.emit, lock)
        elif self._hosts_changed or (lock and not self.observed.locked):
            self.observed = observe_again(self.hosts, self.observed, self.options, lock)
            self._hosts_changed, self._needs_decision = False, True
        return self.observed

    def preparation(self, emit: Listener, dry_run: bool) -> Preparation:
        update, skip = self.options.update, self.options.skip_checks
        return Preparation(self.plan, self.hosts.pool, emit, update, dry_run, self.runtimes, skip)

    def prepared(self, runtimes: Mapping[str, Runtime], decide_again: bool) -> None:
        self.runtimes = {**self.runtimes, **runtimes}
        if decide_again:
            self._needs_decision = True
            self._hosts_changed = self._hosts_changed or bool(self.applied.touched)

    def decide(self, dry_run: bool) -> Applier:
        """The change set, ready to be applied. All that would stop it is raised here, before anything has stopped."""
        observed = self.observe(dry_run)
        state = observed.state
        if self._applier is None or self._needs_decision:
            instances = instance_specs(self.plan, self.runtimes, self.options.api_key)
            stored = stored_instances(self.hosts.pool, state)
            if observed.locked:
                stored = with_moved_images(self.hosts.pool, stored, instances)
            changes = decide_up(self.plan, instances, state, self.options, time.time(), stored)
            for instance in changes.starting:
                for spec in instance.specs:
                    instance.scripts(spec["id"])  # raises for a mistake in a template
            if not dry_run:
                require_unclaimed(changes)
            for change in changes.held_back:
                self.emit(Event("warning", text=f"--only leaves {change.subject} as it is: {change.reasons[0]}"))
            if observed.locked:
                changes = self._with_revision(changes, instances, stored)
            self._applier = Applier(self.hosts, changes, self.options, self.emit, self.applied)
            self._needs_decision = False
        return self._applier

    def _with_revision(self, changes: ChangeSet, wanted: list[InstanceSpec], stored: list[InstanceSpec]) -> ChangeSet:
        assert changes.record
        history = History(self.hosts.pool, changes.state)
        instances = instances_after(changes, wanted, stored, history.current)
        hosts = {**(history.current.record["hosts"] if history.current else {}), **changes.state.hosts}
        launch = launch_of(changes.record, instances, hosts)
        draft = history.draft(launch, self.options.owner, changes.record["time"], trial=self.options.trial)
        self._unstored, self.was_verified = (history, draft), draft.summary["outcome"] == "verified"
        return replace(changes, record={**changes.record, "revision": draft.summary["number"]})

    def record(self) -> Applier:
        """Store the revision, and then the record that names it. Both come before anything stops."""
        applier = self.decide(dry_run=False)
        if self._unstored:
            history, draft = self._unstored
            history.store(draft)
            self._unstored = None
        applier.write_record()
        return applier

    def apply(self) -> None:
        applier = self.record()
        try:
            applier.apply()
        finally:
            self._hosts_changed = True

    def stop_everything(self, dry_run: bool) -> bool:
        """Whether anything was running."""
        changes = decide_down(self.observe(dry_run).state)
        if not dry_run:
            self._applier = Applier(self.hosts, changes, self.options, self.emit, self.applied)
            self._hosts_changed = True
            self._applier.stop_first_wave()
        return bool(changes.changes)

    def current_state(self) -> DeploymentState:
        """The hosts are asked again, unless everything was ready and nothing has been touched."""
        state = self._applier.state if self._applier else self.observe(dry_run=False).state
        if self.applied.touched or any(process.state != "ready" for process in state.processes):
            return self.hosts.survey(required=self._wanted.hosts if self._wanted else ())
        return state


def rollout_of(call: Call) -> Rollout:
    if not isinstance(call.context, Rollout):
        raise BadInput("this task needs a fleet inventory with roles", fix="Pass one with -i.")
    return call.context
