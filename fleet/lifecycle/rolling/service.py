"""What takes requests behind a gateway at one moment. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState


@dataclass(frozen=True)
class Service:
    stored: Mapping[str, InstanceSpec]  # every instance as it was last started
    ready: frozenset[str]  # the instances whose ranks are all ready
    proxy: InstanceSpec | None  # the one that the gateway sends requests to, even if it has failed
    is_routed: bool = True  # False only for `as_it_was`

    @classmethod
    def of(cls, state: DeploymentState, stored: Sequence[InstanceSpec]) -> Service:
        by_id = {instance.id: instance for instance in stored}
        ranks = {process.id for process in state.processes if process.state == "ready"}
        ready = frozenset(one.id for one in stored if all(spec["id"] in ranks for spec in one.specs))
        routed = state.routed_proxy
        return cls(by_id, ready, by_id.get(routed.instance) if routed else None)

    def as_it_was(self, state: DeploymentState) -> Service:
        """For a gateway that has died or lost its route: the service of the last proxy that fleet did not stop."""
        proxies = [one for one in state.processes if one.needs_stopping and one.spec and "behind" in one.spec]
        if state.routed_proxy or not proxies:
            return self
        last = min(proxies, key=lambda proxy: proxy.age or 0)
        return replace(self, proxy=self.stored.get(last.instance), is_routed=False)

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
    def has_its_servers(self) -> bool:
        """Some instance of each kind is ready, whatever has become of the proxy and the gateway."""
        return self.proxy is not None and self.can_do_without(())

    @property
    def is_up(self) -> bool:
        return self.is_routed and self.has_its_servers and self.proxy is not None and self.proxy.id in self.ready

    def can_do_without(self, instances: Collection[str]) -> bool:
        """Whether some instance of each kind would still serve."""
        return {self.listed[one] for one in self.serving if one not in instances} == set(self.listed.values())
