"""Every default port, and the ledger that gives none twice."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fleet.plan.topology import Unit

HTTP = {"serve": 8000, "prefill": 8100, "decode": 8200, "encode": 8300, "proxy": 8000}
SGLANG_SERVE = 30000
VLLM_ROUTER = 8080  # replicas beside it count up from 8000
ROUTER_METRICS = 29000
DP_RPC = 29550
MASTER = 29501
KV = {"prefill": 30100, "decode": 30200, "serve": 30300}
NIXL = {"prefill": 5600, "decode": 5700, "serve": 5800}
DIST_INIT = 5000
DIST_INIT_STRIDE = 20
BOOTSTRAP = 8998
MEMFABRIC_STORE = 24667
POOL = {"mooncake": 50088, "memcache": 5007}
POOL_CONFIG_STORE = 6007
POOL_METRICS = 9003


@dataclass(frozen=True)
class Wish:
    """An instance's need for a port, or for a block that starts at one."""

    use: str
    stated: int | None  # had or refused; a default moves up until it is free
    default: int
    binds: Mapping[int, Sequence[int]]  # for each rank, the offsets from the port that it binds


class Ports:
    def __init__(self, wishes: Iterable[tuple[Unit, Wish]]) -> None:
        self._first: dict[tuple[str, int, str], int] = {}
        self._bound: dict[tuple[str, int], dict[int, str]] = {}
        self._owners: dict[tuple[str, int], str] = {}
        for unit, wish in sorted(wishes, key=lambda item: (item[1].stated is None, item[0].nth)):
            self._grant(unit, wish)

    def of(self, unit: Unit, use: str, rank: int = 0) -> int | None:
        return self._first.get((unit.id, rank, use))

    def bound_by(self, unit: Unit, rank: int) -> dict[int, str]:
        return self._bound.get((unit.id, rank), {})

    def _grant(self, unit: Unit, wish: Wish) -> None:
        spots = [(unit.ranks[rank].host, offset) for rank, offsets in wish.binds.items() for offset in offsets]
        port = wish.stated or wish.default
        while clash := next(((host, port + step) for host, step in spots if (host, port + step) in self._owners), None):
            if wish.stated:
                problem = f"port {clash[1]} on {clash[0]} is given twice"
                evidence = f"{self._owners[clash]}\n{_described(unit, wish, port)}"
                raise unit.role.error(
                    problem, "Move one of them, or leave it out to have it chosen.", evidence=evidence
                )
            port += 1
        if any(port + offset > 65535 for _, offset in spots):
            raise unit.role.error(f"{_described(unit, wish, port)} passes 65535", "Start at a lower port.")
        owner = _described(unit, wish, port)
        self._owners.update({(host, port + offset): owner for host, offset in spots})
        for rank, offsets in wish.binds.items():
            self._first[unit.id, rank, wish.use] = port
            self._bound.setdefault((unit.id, rank), {}).update({port + offset: wish.use for offset in offsets})


def _described(unit: Unit, wish: Wish, port: int) -> str:
    last = max((offset for offsets in wish.binds.values() for offset in offsets), default=0)
    return f"{unit.id} ({wish.use}): {port}" + (f" + {last} = {port + last}" if last else "")


def http_wishes(unit: Unit, default: int, followers: bool = False) -> Iterable[Wish]:
    """A role's processes on one host count up from its port."""
    role = unit.role
    for rank in unit.ranks:
        if rank.serves or followers:
            stated = role.stated("port", rank.host)
            # Roles of one kind share a default, so all but the one named after it go by their first chip.
            step = rank.devices[0] if role.name != role.kind and rank.devices else rank.nth
            stated = stated and stated + rank.nth
            yield Wish("http", role.published.get(stated or default + step, stated), default + step, {rank.number: [0]})


def head_wish(unit: Unit, flag: str, use: str, default: int) -> Wish:
    """A port of rank 0 that a flag may state."""
    stated = unit.role.number(flag, unit.head.host)
    return Wish(use, stated and stated + unit.nth, default + unit.seat, {0: [0]})
