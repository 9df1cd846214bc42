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
class Wave:
    """Stop these processes, start these instances, and wait until they are ready."""

    stop: Sequence[ObservedProcess] = ()
    instances: Sequence[InstanceSpec] = ()  # all that must be ready at the end, in starting order
    start: frozenset[str] = frozenset()  # the ids of those to start; the others run already
    unchecked: bool = False  # no check has looked at their chips, so each waits until its own are free

    @property
    def starting(self) -> list[InstanceSpec]:
        return [instance for instance in self.instances if instance.id in self.start]


@dataclass(frozen=True)
class ChangeSet:
    state: DeploymentState  # what it was decided on
    changes: Sequence[Change]
    waves: Sequence[Wave]  # one after another; there is at least one
    held_back: Sequence[Change] = ()  # by --only
    record: DeploymentRecord | None = None  # to write before anything stops
    vacated: Sequence[str] = ()  # hosts that leave that record, once the first wave has stopped their processes

    @property
    def starting(self) -> list[InstanceSpec]:
        return [instance for wave in self.waves for instance in wave.starting]
