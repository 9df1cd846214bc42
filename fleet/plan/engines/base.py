"""What an engine is given, and what it gives back."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from fleet.inventory.schema import SAME_AS
from fleet.plan.model import Gate, Milestone
from fleet.plan.ports import Ports, Wish
from fleet.plan.topology import Rank, Unit

WILDCARDS = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Site:
    """The whole deployment once it is placed."""

    units: Sequence[Unit]
    ports: Ports

    def of_kind(self, *kinds: str) -> list[Unit]:
        return [unit for unit in self.units if unit.role.kind in kinds]

    def servers(self, *kinds: str) -> list[tuple[Unit, str, int]]:
        """The instance, address and port of each process of these kinds that takes requests."""
        return [
            (unit, unit.role.address(rank.host), port)
            for unit in self.of_kind(*kinds)
            for rank in unit.ranks
            if rank.serves and (port := self.ports.of(unit, "http", rank.number))
        ]


@dataclass
class Launch:
    """How one process starts, before the user's `args` and `env` are laid over it."""

    engine: str
    program: Sequence[str]
    gate: Gate
    args: dict[str, Any] = field(default_factory=dict)
    settled: dict[str, Any] = field(default_factory=dict)  # flags that already take in the user's; None drops one
    env: dict[str, str] = field(default_factory=dict)
    settled_env: dict[str, str] = field(default_factory=dict)
    files: dict[str, Any] = field(default_factory=dict)
    mounts: tuple[str, ...] = ()
    negates: bool = False  # false is spelt --no-FLAG
    milestones: tuple[Milestone, ...] = ()
    key_variables: tuple[str, ...] = ()
    key_file: str | None = None
    default_env: dict[str, str] = field(default_factory=dict)  # not in the fingerprint
    at_start: Callable[[dict[str, Any]], dict[str, Any]] = dict  # from the flags in the fingerprint to those passed


class Engine(Protocol):
    """A module of this package."""

    def wishes(self, unit: Unit, units: Sequence[Unit]) -> Iterable[Wish]: ...

    def launch(self, site: Site, unit: Unit, rank: Rank) -> Launch: ...


def joined(address: str, port: int | None) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def is_ip(address: str) -> bool:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return True


def is_loopback(address: str) -> bool:
    return address == "localhost" or (is_ip(address) and ipaddress.ip_address(address).is_loopback)


def listening(site: Site, unit: Unit, rank: Rank) -> dict[str, Any]:
    """--host and --port. A server binds every address, unless its host is known only by a loopback one."""
    role = unit.role
    address, stated = role.address(rank.host), role.args(rank.host).get("host")
    if stated and is_loopback(str(stated)) and not is_loopback(address) and role.is_engine and site.of_kind("proxy"):
        problem = f"the proxy calls {role.name} at {address}, and cannot reach it on {stated}"
        raise role.inventory.error(role.path_of("args", "host", rank.host), problem, fix="Remove this flag.")
    default = address if is_loopback(address) and not role.bridged else WILDCARDS[":" in address]
    port = site.ports.of(unit, "http", rank.number)
    inside = next((inside for inside, outside in role.published.items() if outside == port), port)
    return {"host": stated or default, "port": inside}


def size_aliases(**names: str) -> dict[str, str]:
    """Aliases from each way in which an inventory may spell tp, dp and pp to the engine's own flag."""
    return {flag: name for key, name in names.items() for flag in SAME_AS[key] if flag != name}


def size_flags(unit: Unit, rank: Rank, **names: str) -> dict[str, Any]:
    """One flag for each size that was stated, in the user's spelling if they used the engine's flag."""
    written = unit.role.args(rank.host)
    flags: dict[str, Any] = {}
    for key, name in names.items():
        used = [flag for flag in SAME_AS[key] if flag in written]
        flags |= dict.fromkeys(used)
        spelt = next((flag for flag in used if written[flag] is not None and len(flag) > 3), name)
        size = unit.role.stated(key, rank.host)
        removed = size == 1 and any(written[flag] is None for flag in used)
        flags[spelt] = None if removed else size
    return flags


def refuse_shared_rank(unit: Unit, rank: Rank, *flags: str) -> None:
    """A rank number written for a whole role would give every process the same one."""
    role = unit.role
    for flag in flags:
        alone = flag in role.per_host(rank.host).args and sum(other.host == rank.host for other in unit.ranks) == 1
        if len(unit.ranks) > 1 and not alone and role.args(rank.host).get(flag) is not None:
            problem = f"would give all {len(unit.ranks)} processes of {unit.id} the same rank"
            raise role.inventory.error(role.path_of("args", flag, rank.host), problem, fix="Remove it: it is derived.")
