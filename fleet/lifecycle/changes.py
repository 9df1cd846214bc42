"""The change set: what `decide` returns, `plan` prints and `apply` carries out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from fleet.lifecycle.specs import InstanceSpec
    from fleet.lifecycle.state import DeploymentState, ObservedProcess
    from fleet.remote.types import DeploymentRecord


@dataclass(frozen=True)
class Change:
    """One thing that `up` would do. `subject` is an instance (ROLE.N), or the step for `prepare`."""

    subject: str
    action: Literal["start", "restart", "remove", "prepare"]
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class Switch:
    """Start a proxy, prove it, point the gateway at it, and drain the one before."""

    gateway: InstanceSpec
    old: InstanceSpec | None
    new: InstanceSpec | None  # None closes the gateway, which then answers 503
    launch: Wave  # starts the proxy, and the gateway if that does not run
    has_newcomers: bool = False  # some of its back ends take no requests now, so each one is proved
    cut: Sequence[ObservedProcess] = ()  # stopped before the drain, since the requests on them would never end


@dataclass(frozen=True)
class Wave:
    """Stop these processes, start these instances, and wait until they are ready."""

    stop: Sequence[ObservedProcess] = ()
    instances: Sequence[InstanceSpec] = ()  # all that must be ready at the end, in starting order
    start: frozenset[str] = frozenset()  # the ids of those to start; the others run already
    unchecked: bool = False  # no check has looked at their chips, so each waits until its own are free
    take_out: Switch | None = None  # comes before the stop
    let_in: Switch | None = None  # comes once they are ready

    @property
    def starting(self) -> list[InstanceSpec]:
        return [instance for instance in self.instances if instance.id in self.start]

    @property
    def switches(self) -> list[Switch]:
        return [switch for switch in (self.take_out, self.let_in) if switch]


@dataclass(frozen=True)
class Outage:
    """Why requests will fail during a change."""

    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"There will be an outage: {self.reason}. {self.remedy}"


@dataclass(frozen=True)
class Undo:
    """What to go back to if the first wave fails."""

    instances: Sequence[InstanceSpec]
    record: DeploymentRecord
    leave: frozenset[str]  # the instances that the change does not touch


@dataclass(frozen=True)
class ChangeSet:
    state: DeploymentState  # what it was decided on
    changes: Sequence[Change]
    waves: Sequence[Wave]  # one after another; there is at least one
    held_back: Sequence[Change] = ()  # by --only
    record: DeploymentRecord | None = None  # to write before anything stops
    vacated: Sequence[str] = ()  # hosts that leave that record, once their processes have stopped
    outage: Outage | None = None
    undo: Undo | None = None
    unused_proxies: Sequence[ObservedProcess] = ()  # left by an interrupted change; they drain and stop first

    @property
    def starting(self) -> list[InstanceSpec]:
        launches = [*self.waves, *(switch.launch for wave in self.waves for switch in wave.switches)]
        return [instance for wave in launches for instance in wave.starting]
