"""What fleet's own tasks share while a playbook runs: `Call.context`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fleet.errors import BadInput
from fleet.events import Listener, ignore
from fleet.plan.model import Plan, Process

if TYPE_CHECKING:
    from fleet.playbook.task import Call
    from fleet.ssh import Pool
    from fleet.tasks.processes.sites import Sites


@dataclass(frozen=True)
class Sharing:
    """The container that an instance's ranks on one host share. It is outside the fingerprint."""

    ranks: list[str]
    options: list[str]  # in place of the rank's own
    env: dict[str, str]  # this rank's chips, as that container numbers them


@dataclass
class Runtime:
    """What one process will run in. The prepare tasks fill it in, and `launch` uses it."""

    image: str | None = None  # on that host, forks included; None on the host itself or in an existing container
    docker: list[str] = field(default_factory=lambda: ["docker"])
    options: list[str] = field(default_factory=list)  # for `docker run`: devices, mounts, network, shm
    identity: dict[str, str] = field(default_factory=dict)  # image digest and commits; part of the fingerprint
    checkouts: dict[str, str] = field(default_factory=dict)  # by fork, as git shows it to the user; never compared
    env: dict[str, str] = field(default_factory=dict)  # laid over the process's own
    sharing: Sharing | None = None
    caches: list[str] = field(default_factory=list)  # the variables of the compile caches to keep; never compared
    install_pending: bool = False  # built, but not yet installed into the live environment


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
    skip_checks: tuple[str, ...] = ()
    runtimes: dict[str, Runtime] = field(default_factory=dict)
    surveys: dict[str, dict[str, Any]] = field(default_factory=dict)  # by host: what remote/attempts.survey saw
    touched: set[str] = field(default_factory=set)  # the processes started or stopped
    api_key: str = field(default="", repr=False)
    path: str | None = None  # of the inventory
    bookmark: str = ""  # the name of the controller's record
    shared_chips: dict[str, set[int]] = field(default_factory=dict)  # by host: others were on them before we began
    recorded: bool = False
    partial: bool = False  # --only left a part of the service down
    inspected: dict[str, Any] = field(default_factory=dict)  # what one stage of `check` keeps for the next
    known_sites: Sites | None = None

    @property
    def sites(self) -> Sites:
        assert self.known_sites, "a Deployment makes the rollout for the tasks that start and stop"
        return self.known_sites

    @property
    def secrets(self) -> list[str]:
        return [self.api_key, *self.pool.secrets]

    def as_prepared(self, process: Process) -> Process:
        return replace(process, env={**process.env, **self.runtime(process).env})

    def runtime(self, process: Process) -> Runtime:
        return self.runtimes.setdefault(process.id, Runtime())


def rollout_of(call: Call) -> Rollout:
    if not isinstance(call.context, Rollout):
        raise BadInput("this task needs a fleet inventory with roles", fix="Pass one with -i.")
    return call.context
