"""What the steps that prepare hosts are given, and what they find."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fleet.events import Listener, ignore
from fleet.plan.model import Plan, Process

if TYPE_CHECKING:
    from fleet.ssh import Pool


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
class Preparation:
    plan: Plan
    pool: Pool
    emit: Listener = ignore
    update: bool = False
    runtimes: dict[str, Runtime] = field(default_factory=dict)

    def as_prepared(self, process: Process) -> Process:
        return replace(process, env={**process.env, **self.runtime(process).env})

    def runtime(self, process: Process) -> Runtime:
        return self.runtimes.setdefault(process.id, Runtime())
