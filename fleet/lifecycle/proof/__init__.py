"""Prove that a service answers, and that KV cache moves from every prefill server to every decode server.

An answer is not enough. When a transfer fails, decode can go on with empty blocks and answer nonsense with status 200.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial

from fleet.events import Event, Listener, ignore
from fleet.lifecycle.client import Client
from fleet.lifecycle.proof.handoff import send, together
from fleet.lifecycle.proof.routes import Route, protocol_of, routes_of
from fleet.lifecycle.proof.witness import TransferFailed, Witness
from fleet.remote.types import ProcessSpec
from fleet.ssh.threads import in_background

__all__ = ["Proof", "TransferFailed", "prove", "prove_without_proxy", "witness_of"]

SETTLE_SECONDS = 1  # for the other routes' failures to reach the logs
MOVED = "KV cache moved from prefill to decode"


@dataclass(frozen=True)
class Proof:
    answer: str
    kv: str = ""  # MOVED, or why that is not confirmed; empty where there is no prefill and decode

    @property
    def in_doubt(self) -> bool:
        return self.kv not in ("", MOVED)


def prove(client: Client, timeout: float, tries: int = 1, emit: Listener = ignore) -> Proof:
    """Raises Failed if a server does not answer, and TransferFailed if an engine logs that a transfer failed."""
    ready = client.ready_specs()
    ask_front = partial(client.answer, client.front, timeout, tries)
    if not client.disaggregated:
        replicas = [in_background(partial(client.answer, replica, timeout)) for replica in _replicas(client, ready)]
        answer = ask_front()
        for replica in replicas:
            replica.result()
        return Proof(answer.text)

    witness = witness_of(client)
    routes, doubts = routes_of(ready), _not_ready(client, ready)
    answer = witness.during(ask_front)
    if client.verify_needs_a_transfer:
        doubts += witness.doubts(answer.id)
    elif not routes:
        doubts.append("no prefill and decode server could be tried")
    if len(routes) > 1 or not client.verify_needs_a_transfer:  # otherwise the proxy has already used the only route
        doubts += _try_all(client, witness, routes, timeout, emit)
    witness.catch_up()
    return Proof(answer.text, _verdict(doubts))


def prove_without_proxy(client: Client, timeout: float, emit: Listener) -> Proof:
    """For prefill and decode whose proxy is not fleet's: only the transfer can be proved."""
    ready = client.ready_specs()
    routes = routes_of(ready)
    if not routes or not all(map(protocol_of, routes)):
        return Proof("", _verdict(["there is no proxy, and fleet cannot pass a request between these servers itself"]))
    witness = witness_of(client)
    doubts = _not_ready(client, ready) + _try_all(client, witness, routes, timeout, emit)
    witness.catch_up()
    return Proof("", _verdict(doubts))


def witness_of(client: Client) -> Witness:
    """It reads what prefill and decode log from now on."""
    return Witness(client, [spec for spec in client.ready_specs() if spec["kind"] in ("prefill", "decode")])


def _verdict(doubts: list[str]) -> str:
    return f"KV transfer is not confirmed: {doubts[0]}" if doubts else MOVED


def _try_all(client: Client, witness: Witness, routes: list[Route], timeout: float, emit: Listener) -> list[str]:
    """All at once, which settles it if all is well. Only a route that is tried alone can be blamed."""
    protocols = [protocol for route in routes if (protocol := protocol_of(route))]
    if len(routes) < 2 or len(protocols) < len(routes):
        return _try_each(client, witness, routes, timeout, emit)

    def send_all() -> list[str | None]:
        return together(*(partial(send, p, client, route, timeout) for p, route in zip(protocols, routes, strict=True)))

    emit(Event("progress", "KV transfer", f"trying {len(routes)} routes"))
    try:
        sent = zip(routes, witness.during(send_all), strict=True)
        confirmed = witness.confirmed([(route, request_id) for route, request_id in sent if request_id])
    except TransferFailed:
        time.sleep(SETTLE_SECONDS)
        _try_each(client, witness_of(client), routes, timeout, emit)
        raise
    return _try_each(client, witness, [route for route in routes if route not in confirmed], timeout, emit)


def _try_each(client: Client, witness: Witness, routes: list[Route], timeout: float, emit: Listener) -> list[str]:
    doubts = []
    for number, route in enumerate(routes):
        protocol = protocol_of(route)
        if protocol is None:
            return ["fleet cannot choose the servers with this connector, so only the proxy's choice was tried"]
        emit(Event("progress", "KV transfer", f"trying {route}", fraction=number / len(routes)))
        request_id = witness.during(partial(send, protocol, client, route, timeout), route)
        if request_id is None:
            witness.read_last_lines(route)
        found = witness.doubts(request_id, route) if request_id else ["prefill offered no cache"]
        doubts += [f"{route}: {doubt}" for doubt in found]
    return doubts


def _not_ready(client: Client, ready: list[ProcessSpec]) -> list[str]:
    ids = {spec["id"] for spec in ready}
    engines = [process for process in client.record["processes"] if process["kind"] in ("prefill", "decode")]
    return [f"{process['label']} is not ready" for process in engines if process["id"] not in ids]


def _replicas(client: Client, ready: list[ProcessSpec]) -> list[ProcessSpec]:
    """The servers that the front may not have used. Only the first role counts: another may serve another model."""
    servers = [spec for spec in ready if spec["kind"] == "serve" and spec["port"]]
    if client.front["kind"] != "serve":  # a proxy may take requests that the engines behind it do not
        usual = not any(client.verify.values())
        servers = [spec for spec in servers if usual and spec["milestones"]]
    alike = [spec for spec in servers if spec["role"] == servers[0]["role"]]
    return [spec for spec in alike if spec["id"] != client.front["id"]] if len(alike) > 1 else []
