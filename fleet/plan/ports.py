"""Every default port, and the table that makes sure that no port is given twice."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fleet.plan.instances import PlacedInstance

HTTP = {"serve": 8000, "prefill": 8100, "decode": 8200, "encode": 8300, "proxy": 8000}
SGLANG_SERVE = 30000
VLLM_ROUTER = 8080  # replicas beside it count up from 8000
ROUTER_METRICS = 29000
DP_RPC = 29550
MASTER = 29501
KV = {"prefill": 30100, "decode": 30200, "serve": 30300}
VLLM_KV = 14579  # vLLM's own default, for a config that names no port
NIXL = {"prefill": 5600, "decode": 5700, "serve": 5800}
DIST_INIT = 5000
DIST_INIT_STRIDE = 20
BOOTSTRAP = 8998
MEMFABRIC_STORE = 24667
POOL = {"mooncake": 50088, "memcache": 5007}
POOL_CONFIG_STORE = 6007
POOL_METRICS = 9003
PROXY_SLOTS = range(10000, 20000, 2)  # the endpoint's port picks a pair, so that two deployments get different ones


@dataclass(frozen=True)
class PortRequest:
    """An instance's need for a port, or for a block that starts at one."""

    use: str
    requested: int | None  # the user's port; if it is taken, fail
    default: int  # used if the user named none; if it is taken, the next free one is used
    # For each rank, the offsets from the port that it binds. By default, rank 0 binds the port itself.
    binds: Mapping[int, Sequence[int]] = field(default_factory=lambda: {0: [0]})


class Ports:
    def __init__(self, requests: Iterable[tuple[PlacedInstance, PortRequest]]) -> None:
        self._first: dict[tuple[str, int, str], int] = {}
        self._bound: dict[tuple[str, int], dict[int, str]] = {}
        self._owners: dict[tuple[str, int], str] = {}
        # The user's ports go first, so that a default never takes one of them.
        for instance, request in sorted(requests, key=lambda item: (item[1].requested is None, item[0].nth)):
            self._grant(instance, request)

    def of(self, instance: PlacedInstance, use: str, rank: int = 0) -> int | None:
        return self._first.get((instance.id, rank, use))

    def bound_by(self, instance: PlacedInstance, rank: int) -> dict[int, str]:
        return self._bound.get((instance.id, rank), {})

    def _grant(self, instance: PlacedInstance, request: PortRequest) -> None:
        spots = [(instance.ranks[rank].host, offset) for rank, offsets in request.binds.items() for offset in offsets]
        port = request.requested or request.default
        while clash := next(((host, port + step) for host, step in spots if (host, port + step) in self._owners), None):
            if request.requested:
                problem = f"port {clash[1]} on {clash[0]} is given twice"
                evidence = f"{self._owners[clash]}\n{_described(instance, request, port)}"
                raise instance.role.error(
                    problem, "Move one of them, or leave it out to have it chosen.", evidence=evidence
                )
            port += 1
        if any(port + offset > 65535 for _, offset in spots):
            raise instance.role.error(f"{_described(instance, request, port)} passes 65535", "Start at a lower port.")
        owner = _described(instance, request, port)
        self._owners.update({(host, port + offset): owner for host, offset in spots})
        for rank, offsets in request.binds.items():
            self._first[instance.id, rank, request.use] = port
            self._bound.setdefault((instance.id, rank), {}).update({port + offset: request.use for offset in offsets})


def _described(instance: PlacedInstance, request: PortRequest, port: int) -> str:
    last = max((offset for offsets in request.binds.values() for offset in offsets), default=0)
    return f"{instance.id} ({request.use}): {port}" + (f" + {last} = {port + last}" if last else "")


def http_requests(instance: PlacedInstance, default: int, followers: bool = False) -> Iterable[PortRequest]:
    """A role's processes on one host count up from its port."""
    role = instance.role
    for rank in instance.ranks:
        if rank.serves or followers:
            stated = role.stated("port", rank.host)
            # Roles of one kind have the same default. A role with a name of its own adds its first chip's id to it.
            step = rank.devices[0] if role.name != role.kind and rank.devices else rank.nth
            requested = stated + rank.nth if stated else None
            # If a container publishes the port, the host's side of it is the one to reserve.
            requested = role.published.get(requested or default + step, requested)
            yield PortRequest("http", requested, default + step, {rank.number: [0]})


def head_request(instance: PlacedInstance, flag: str, use: str, default: int) -> PortRequest:
    """A port of rank 0 that a flag may state."""
    stated = instance.role.number(flag, instance.head.host)
    return PortRequest(use, stated + instance.nth if stated else None, default + instance.port_offset)
