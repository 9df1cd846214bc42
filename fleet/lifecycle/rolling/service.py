"""What takes requests behind a gateway at one moment. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState
from fleet.records import instance_of


@dataclass(frozen=True)
class Service:
    stored: Mapping[str, InstanceSpec]  # every instance as it was last started
    ready: frozenset[str]  # the instances whose ranks are all ready
    proxy: InstanceSpec | None  # the one that the gateway sends requests to, even if it has failed

    @classmethod
    def of(cls, state: DeploymentState, stored: Sequence[InstanceSpec]) -> Service:
        by_id = {instance.id: instance for instance in stored}
        ranks = {process.id for process in state.processes if process.state == "ready"}
        ready = frozenset(one.id for one in stored if all(spec["id"] in ranks for spec in one.specs))
        routed = state.routed_proxy
        return cls(by_id, ready, by_id.get(instance_of(routed.id)) if routed else None)

    @property
    def listed(self) -> Mapping[str, str]:
        """The proxy's back ends, each with its kind."""
        return self.proxy.specs[0]["behind"]["back_ends"] if self.proxy else {}

    @property
    def free_slot(self) -> int:
        return 1 - self.proxy.specs[0]["instance"] if self.proxy else 0

    @property
    def serving(self) -> list[str]:
        return [instance for instance in self.listed if instance in self.ready]

    @property
    def is_up(self) -> bool:
        return self.proxy is not None and self.proxy.id in self.ready and self.can_do_without(())

    def can_do_without(self, instances: Collection[str]) -> bool:
        """Whether some instance of each kind would still serve."""
        return {self.listed[one] for one in self.serving if one not in instances} == set(self.listed.values())
