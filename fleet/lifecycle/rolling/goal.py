"""The wanted instances, sorted by the part that each plays in a change. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from fleet.lifecycle.changes import Change
from fleet.lifecycle.rolling.service import Service
from fleet.lifecycle.specs import InstanceSpec
from fleet.plan.model import BACK_ENDS


def ids(instances: Iterable[InstanceSpec]) -> set[str]:
    return {instance.id for instance in instances}


@dataclass(frozen=True)
class Goal:
    gateway: InstanceSpec
    proxy: InstanceSpec
    engines: list[InstanceSpec]
    left_alone: list[InstanceSpec]  # engines that are not to be touched and go on serving, as they run
    helpers: list[InstanceSpec]
    late_helpers: list[InstanceSpec]  # they wait for others, and no server waits for them
    needed: set[str]  # the helpers that servers wait for
    kinds: set[str]  # of back ends; the service needs one instance of each
    changing: set[str]  # to start, restart or remove
    removed: set[str]

    @classmethod
    def of(
        cls, wanted: Sequence[InstanceSpec], changes: Sequence[Change], leave: Collection[str], service: Service
    ) -> Goal:
        gateway = next(instance for instance in wanted if instance.kind == "gateway")
        proxy = next(instance for instance in wanted if instance.kind == "proxy")
        chosen = [instance for instance in wanted if instance.id not in leave]
        usable = service.serving if service.has_its_servers else service.ready
        helpers = [instance for instance in chosen if instance.kind == "helper"]
        needed = _needed_helpers(wanted)
        late_helpers = [helper for helper in helpers if helper.after and helper.id not in needed]
        return cls(
            gateway=service.stored[gateway.id] if gateway.id in leave else gateway,
            proxy=service.proxy if service.proxy and proxy.id in leave else proxy,
            engines=[instance for instance in chosen if instance.kind in BACK_ENDS],
            left_alone=[
                instance
                for instance in service.stored.values()
                if instance.kind in BACK_ENDS and instance.id in leave and instance.id in usable
            ],
            helpers=[helper for helper in helpers if helper not in late_helpers],
            late_helpers=late_helpers,
            needed=needed,
            kinds={instance.kind for instance in wanted if instance.kind in BACK_ENDS},
            changing={change.subject for change in changes},
            removed={change.subject for change in changes if change.action == "remove"},
        )

    @property
    def back_ends(self) -> list[InstanceSpec]:
        """The proxy's list at the end."""
        return [*self.engines, *self.left_alone]

    def starting(self, instances: Iterable[InstanceSpec]) -> list[InstanceSpec]:
        return [instance for instance in instances if instance.id in self.changing]

    def can_serve(self, back_ends: Iterable[InstanceSpec]) -> bool:
        return {instance.kind for instance in back_ends} >= self.kinds


def _needed_helpers(wanted: Sequence[InstanceSpec]) -> set[str]:
    """Those that a server waits for, directly or through other helpers."""
    waited_for: set[str] = set()
    for instance in reversed(wanted):  # an instance comes after all that it waits for
        if instance.kind != "helper" or instance.id in waited_for:
            waited_for.update(instance.after)
    return waited_for & ids(instance for instance in wanted if instance.kind == "helper")
