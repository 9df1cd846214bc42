"""The whole deployment, once every instance has its hosts, chips and ports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fleet.plan.addresses import joined
from fleet.plan.instances import PlacedInstance
from fleet.plan.ports import Ports


@dataclass(frozen=True)
class Server:
    """A process that takes requests."""

    instance: PlacedInstance
    address: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{joined(self.address, self.port)}"


@dataclass(frozen=True)
class Placement:
    instances: Sequence[PlacedInstance]
    ports: Ports

    def of_kind(self, *kinds: str) -> list[PlacedInstance]:
        return [instance for instance in self.instances if instance.role.kind in kinds]

    def servers(self, *kinds: str) -> list[Server]:
        return [
            Server(instance, instance.role.address(rank.host), port)
            for instance in self.of_kind(*kinds)
            for rank in instance.ranks
            if rank.serves and (port := self.ports.of(instance, "http", rank.number))
        ]

    def urls(self, *kinds: str) -> list[str]:
        return [server.url for server in self.servers(*kinds)]
