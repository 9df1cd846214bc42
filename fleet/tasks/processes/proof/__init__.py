"""Prove that a service answers, and that KV cache moves from every prefill server to every decode server.

An answer is not enough. When a transfer fails, decode can go on with empty blocks and answer nonsense with status 200.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from fleet.events import Event, Listener, ignore
from fleet.records import Spec
from fleet.tasks.processes.proof.handoff import send
from fleet.tasks.processes.proof.routes import Route, protocol_of, routes_of
from fleet.tasks.processes.proof.witness import TransferFailed, Witness
from fleet.tasks.processes.service import Service

__all__ = ["Proof", "TransferFailed", "prove"]

MOVED = "KV cache moved from prefill to decode"
_NO_EVIDENCE = "decode reported no finished transfer. fleet reads NIXL's metrics, and Mooncake's log at level INFO"


@dataclass(frozen=True)
class Proof:
    answer: str
    kv: str = ""  # MOVED, or why that is not confirmed; empty where there is no prefill and decode

    @property
    def in_doubt(self) -> bool:
        return self.kv not in ("", MOVED)


def prove(service: Service, timeout: float, tries: int = 1, emit: Listener = ignore) -> Proof:
    """Raises Failed if a server does not answer, and TransferFailed if an engine logs that a transfer failed."""
    ready = service.ready_specs()
    ask_front = partial(service.answer, service.front, timeout, tries)
    if not service.disaggregated:
        answer = ask_front()
        for replica in _replicas(service, ready):
            service.answer(replica, timeout)
        return Proof(answer)

    witness = Witness(service, [spec for spec in ready if spec["kind"] in ("prefill", "decode")])
    answer, front = witness.during(ask_front)
    routes = routes_of(ready)
    doubts = _not_ready(service, ready)
    if front.computed_by_decode and not service.has_fixed_prompt:
        doubts.append("decode computed the prompt itself. Check the connector and the proxy")
    elif not front.moved and (len(routes) != 1 or not service.has_fixed_prompt):
        doubts.append(_NO_EVIDENCE)
    # The proxy chose one route. With a fixed prompt it may have used none, as decode can have that in its own cache.
    if len(routes) > 1 or (routes and service.has_fixed_prompt and not front.moved):
        doubts += _try_each(service, witness, routes, timeout, emit)
    witness.read_last_lines()
    return Proof(answer, f"KV transfer is not confirmed: {doubts[0]}" if doubts else MOVED)


def _try_each(service: Service, witness: Witness, routes: list[Route], timeout: float, emit: Listener) -> list[str]:
    doubts = []
    for number, route in enumerate(routes):
        protocol = protocol_of(route)
        if protocol is None:
            return ["fleet cannot choose the servers with this connector, so only the proxy's choice was tried"]
        emit(Event("progress", "KV transfer", f"trying {route}", fraction=number / len(routes)))
        _, seen = witness.during(partial(send, protocol, service, route, timeout), route)
        if not seen.moved:
            doubts.append(f"{route}: {_NO_EVIDENCE}")
    return doubts


def _not_ready(service: Service, ready: list[Spec]) -> list[str]:
    ids = {spec["id"] for spec in ready}
    engines = [slot for slot in service.record["processes"] if slot["kind"] in ("prefill", "decode")]
    return [f"{slot['label']} is not ready" for slot in engines if slot["id"] not in ids]


def _replicas(service: Service, ready: list[Spec]) -> list[Spec]:
    """The servers that the front may not have used. Another role may serve another model, so only the first counts."""
    servers = [spec for spec in ready if spec["kind"] == "serve" and spec["port"]]
    alike = [spec for spec in servers if spec["role"] == servers[0]["role"]]
    return [spec for spec in alike if spec["id"] != service.front["id"]] if len(alike) > 1 else []
