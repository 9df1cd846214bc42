"""What the steps that prepare hosts are given, and what each returns.

The steps form a chain: image, install, weights, container. Each is given the runtimes as the earlier ones left them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fleet.events import Listener, ignore
from fleet.plan.model import Plan, Process
from fleet.transfer.parties import Party

if TYPE_CHECKING:
    from fleet.ssh import Link, Pool


def runs_in_image(process: Process) -> bool:
    """Whether fleet makes its container. Otherwise it runs on the host itself, or in the user's own container."""
    return process.image is not None and not process.existing_container


@dataclass(frozen=True)
class Sharing:
    """The container that an instance's ranks on one host share. It is outside the fingerprint."""

    ranks: list[str]
    options: list[str]  # in place of the rank's own
    env: dict[str, str]  # this rank's chips, as that container numbers them


@dataclass(frozen=True)
class Runtime:
    """What one process will run in. Each step returns a copy with its own part filled in."""

    image: str | None = None  # on that host, forks included; None on the host itself or in an existing container
    docker: list[str] = field(default_factory=lambda: ["docker"])
    options: list[str] = field(default_factory=list)  # for `docker run`: devices, mounts, network, shm
    identity: dict[str, str] = field(default_factory=dict)  # image digest, commits and weights; part of the fingerprint
    checkouts: dict[str, str] = field(default_factory=dict)  # by fork, as git shows it to the user; never compared
    env: dict[str, str] = field(default_factory=dict)  # laid over the process's own
    sharing: Sharing | None = None
    caches: list[str] = field(default_factory=list)  # the variables of the compile caches to keep; never compared
    base_digest: str | None = None  # of the inventory's image, on top of which the forks are built
    container_id: str | None = None  # of the user's own container, which was seen running
    image_pending: bool = False  # in a dry run: the host does not have the image yet
    install_pending: bool = False  # the live environment does not have the forks yet

    @property
    def pending(self) -> bool:
        """Whether the environment is not yet the one that the process will start in."""
        return self.image_pending or self.install_pending


@dataclass(frozen=True)
class Prepared:
    """What one step returns."""

    runtimes: Mapping[str, Runtime] = field(default_factory=dict)  # by process: only those that the step has set
    changes: list[str] = field(default_factory=list)  # such as "pull X on H"; in a dry run, what it would do
    sent: Mapping[str, int] = field(default_factory=dict)  # by host: the bytes of images that were copied to it


@dataclass(frozen=True)
class Preparation:
    """What a step is given."""

    plan: Plan
    pool: Pool
    emit: Listener = ignore
    update: bool = False
    dry_run: bool = False
    runtimes: Mapping[str, Runtime] = field(default_factory=dict)  # by process
    skip_checks: tuple[str, ...] = ()

    def runtime(self, process: Process) -> Runtime:
        return self.runtimes.get(process.id) or Runtime()

    def party(self, host: str, inside: Link | None = None) -> Party:
        """A host in a transfer, or a container there."""
        return Party(host, inside or self.pool.link(host), self.plan.inventory.hosts[host].address)

    def with_runtimes(self, runtimes: Mapping[str, Runtime]) -> Preparation:
        """What the next step is given, after a step has returned these."""
        return replace(self, runtimes={**self.runtimes, **runtimes})

    def as_prepared(self, process: Process) -> Process:
        return replace(process, env={**process.env, **self.runtime(process).env})
