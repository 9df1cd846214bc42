"""What fleet's own tasks share while a playbook runs: `Call.context`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fleet.errors import BadInput
from fleet.events import Listener, ignore
from fleet.plan.model import Plan, Process
from fleet.prepare.preparation import Runtime

if TYPE_CHECKING:
    from fleet.facts import HostFacts
    from fleet.lifecycle.state import DeploymentState
    from fleet.playbook.task import Call
    from fleet.ssh import Pool


@dataclass
class Rollout:
    plan: Plan
    pool: Pool
    emit: Listener = ignore
    owner: str = ""
    update: bool = False
    take_over: bool = False
    timeout: float | None = None
    only: tuple[str, ...] = ()
    runtimes: dict[str, Runtime] = field(default_factory=dict)
    surveys: dict[str, dict[str, Any]] = field(default_factory=dict)  # by host: what remote/attempts.survey saw
    touched: set[str] = field(default_factory=set)  # the processes started or stopped
    api_key: str = field(default="", repr=False)
    path: str | None = None  # of the inventory
    bookmark: str = ""  # the name of the controller's record
    shared_chips: dict[str, set[int]] = field(default_factory=dict)  # by host: others were on them before we began
    recorded: bool = False
    partial: bool = False  # --only left a part of the service down
    skip_checks: tuple[str, ...] = ()
    host_facts: Mapping[str, HostFacts] = field(default_factory=dict)  # what the checks' hosts stage gathered
    warnings_shown: set[tuple[str, str]] = field(default_factory=set)  # each finding's code and message
    known_sites: DeploymentState | None = None

    @property
    def sites(self) -> DeploymentState:
        assert self.known_sites, "a Deployment makes the rollout for the tasks that start and stop"
        return self.known_sites

    @property
    def departed_hosts(self) -> list[str]:
        surveys = self.known_sites.surveys if self.known_sites else {}
        kept = {surveys[host]["site"] for host in self.plan.hosts if host in surveys}
        return [host for host, survey in surveys.items() if survey["site"] not in kept]

    @property
    def secrets(self) -> list[str]:
        return [self.api_key, *self.pool.secrets]

    def as_prepared(self, process: Process) -> Process:
        return replace(process, env={**process.env, **self.runtime(process).env})

    def runtime(self, process: Process) -> Runtime:
        return self.runtimes.get(process.id) or Runtime()


def rollout_of(call: Call) -> Rollout:
    if not isinstance(call.context, Rollout):
        raise BadInput("this task needs a fleet inventory with roles", fix="Pass one with -i.")
    return call.context
