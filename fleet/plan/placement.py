"""The whole deployment, once every instance has its hosts, chips and ports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fleet.plan.addresses import joined
from fleet.plan.instances import PlacedInstance
from fleet.plan.model import BACK_ENDS
from fleet.plan.ports import Ports


@dataclass(frozen=True)
class Server:
    """A process that takes requests."""

    kind: str
    address: str
    port: int
    bootstrap_port: int | None = None  # of an SGLang prefill server

    @property
    def url(self) -> str:
        return f"http://{joined(self.address, self.port)}"


@dataclass(frozen=True)
class BackEnds:
    """The servers that a proxy is given."""

    all: Sequence[Server]

    def servers(self, *kinds: str) -> list[Server]:
        return [server for server in self.all if server.kind in kinds]

    def urls(self, *kinds: str) -> list[str]:
        return [server.url for server in self.servers(*kinds)]


@dataclass(frozen=True)
class Placement:
    instances: Sequence[PlacedInstance]
    ports: Ports

    def of_kind(self, *kinds: str) -> list[PlacedInstance]:
        return [instance for instance in self.instances if instance.role.kind in kinds]

    @cached_property
    def first_of_each_role(self) -> list[PlacedInstance]:
        first: dict[str, PlacedInstance] = {}
        for instance in self.instances:
            first.setdefault(instance.role.name, instance)
        return list(first.values())

    @property
    def back_ends(self) -> BackEnds:
        return BackEnds(
            [
                Server(instance.role.kind, instance.role.address(rank.host), port, self.ports.of(instance, "bootstrap"))
                for instance in self.of_kind(*BACK_ENDS)
                for rank in instance.ranks
                if rank.serves and (port := self.ports.of(instance, "http", rank.number))
            ]
        )
