"""A proxy's spec for one slot and one list of back ends. Pure."""

from __future__ import annotations

from collections.abc import Sequence

from fleet.lifecycle.proof.routes import bootstrap_port
from fleet.lifecycle.specs import InstanceSpec
from fleet.plan.gateway import proxy_args
from fleet.plan.placement import BackEnds, Server
from fleet.remote.types import Behind, Gate, ProcessSpec


def in_slot(proxy: InstanceSpec, number: int, back_ends: Sequence[InstanceSpec]) -> InstanceSpec:
    """`proxy` may be for either slot, and for any list."""
    spec = proxy.specs[0]
    slots = spec["behind"]["slots"]
    slot, port = slots[number], int(slots[number]["port"])
    servers = [
        Server(rank["kind"], rank["address"], rank["port"], bootstrap_port(rank))
        for instance in back_ends
        for rank in instance.specs
        if rank["port"]
    ]
    gate: Gate = {**spec["gate"], "port": port} if spec["gate"]["port"] == spec["port"] else spec["gate"]
    moved: ProcessSpec = {
        **spec,
        "id": f"{spec['role']}.{number}.0",
        "instance": number,
        "port": port,
        "ports": sorted(value for value in slot.values() if isinstance(value, int)),
        "gate": gate,
        "behind": Behind(
            slots=slots,
            back_ends={instance.id: instance.kind for instance in back_ends},
            args=proxy_args(spec["engine"], slot, BackEnds(servers)),
        ),
    }
    return InstanceSpec(f"{spec['role']}.{number}", [moved], lambda _: proxy.scripts(spec["id"]))
