"""Instances and their ranks, once they have hosts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fleet.plan.model import Sizes
from fleet.plan.roles import RoleView

# What spreads requests over an instance's copies of the model. docs/inventory.md describes each under dp_mode.
Mode = Literal["internal", "hybrid", "external", "ray"]


@dataclass(frozen=True)
class Shares:
    """How one instance lies on its hosts."""

    chips: list[int]  # on each host
    spans: bool = False  # the hosts are the nodes of one process group, as with --nnodes


@dataclass
class Rank:
    """One process's place."""

    number: int
    host: str
    chips: int
    first_worker: int = 0  # how many of the instance's chips come before its own
    serves: bool = True  # it takes requests; a follower does not
    nth: int = 0  # how many processes of its role come before it on its host
    devices: tuple[int, ...] = ()  # filled in by chips.assign


@dataclass
class PlacedInstance:
    """One instance's place."""

    role: RoleView
    number: int
    sizes: Sizes
    mode: Mode
    ranks: list[Rank]
    spans: bool = False  # see Shares
    nth: int = 0  # how many instances of its role come before it on its hosts

    @property
    def id(self) -> str:
        return f"{self.role.name}.{self.number}"

    @property
    def head(self) -> Rank:
        return self.ranks[0]

    @property
    def head_address(self) -> str:
        return self.role.address(self.head.host)

    @property
    def port_offset(self) -> int:
        """The offset added to default ports. It is the first chip's id, so the ports move only if the chips do."""
        return self.head.devices[0] if self.head.devices else self.nth * self.sizes.chips
