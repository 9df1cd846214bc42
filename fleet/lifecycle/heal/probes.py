"""Ask each process directly whether it works. A hung engine still passes its health check."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Literal

from fleet.errors import FleetError
from fleet.lifecycle.client import COMPLETIONS, Client
from fleet.lifecycle.metrics import totals, totals_by
from fleet.lifecycle.proof.routes import Route, Server, protocol_of
from fleet.plan.model import BACK_ENDS
from fleet.remote.types import HttpReply, ProcessSpec

TOKENS = ("vllm:generation_tokens", "vllm:prompt_tokens", "sglang:generation_tokens", "sglang:prompt_tokens")
RUNNING = "vllm:num_requests_running"
GLANCE_SECONDS = 1

# The first of these that the model supports is used. None has `kv_transfer_params`, so no connector waits for a peer.
_VLLM_REQUESTS: list[tuple[str, dict[str, object]]] = [
    (COMPLETIONS, {"prompt": "Hi", "max_tokens": 1}),
    ("/v1/embeddings", {"input": "Hi"}),
    ("/pooling", {"input": "Hi"}),
]

# silent: no answer, and no counter moved. unclear: no answer, but it may only be busy. unknown: it cannot be asked.
Verdict = Literal["alive", "silent", "unclear", "unknown", "failing"]


@dataclass(frozen=True)
class Pulse:
    server: Server
    verdict: Verdict
    counters: dict[str, float] = field(default_factory=dict)
    of_engine: bool = True  # otherwise only its HTTP server was asked


def take_pulses(client: Client, specs: list[ProcessSpec], timeout: float) -> list[Pulse]:
    """One for each process, or for each data-parallel rank behind it."""
    by_id = {spec["id"]: spec for spec in specs}
    found = client.pool.each(by_id, lambda process: _pulses(client, by_id[process], timeout))
    return [pulse for pulses in found.values() if not isinstance(pulses, FleetError) for pulse in pulses]


def _pulses(client: Client, spec: ProcessSpec, timeout: float) -> list[Pulse]:
    speaks_http = spec["gate"]["kind"] == "http" or spec.get("engine") in ("vllm", "sglang")
    if not (spec["port"] and speaks_http):
        return [Pulse(Server(spec), "unknown")]
    if spec["kind"] not in BACK_ENDS:
        return [_health_check(client, spec, timeout)]
    page = client.fetch(spec, "/metrics", None, timeout)
    if spec.get("engine") == "sglang" or b"\nsglang:" in page["body"]:
        return [_sglang(client, spec, timeout)]
    if page["timeout"] or not (spec.get("engine") == "vllm" or b"\nvllm:" in page["body"]):
        return [_health_check(client, spec, timeout)]
    return _vllm(client, spec, page["body"], timeout)


def _health_check(client: Client, spec: ProcessSpec, timeout: float) -> Pulse:
    """This shows that a proxy works. Of an engine it shows only that its HTTP server does."""
    path = spec["gate"]["target"] if spec["gate"]["kind"] == "http" else "/health"
    if client.fetch(spec, path, None, timeout)["timeout"]:
        return Pulse(Server(spec), "silent", of_engine=False)
    return Pulse(Server(spec), "alive", of_engine=False)


def _sglang(client: Client, spec: ProcessSpec, timeout: float) -> Pulse:
    """SGLang's own check generates a token in every mode, and also passes if any other request gets one."""
    reply = client.fetch(spec, "/health_generate", None, timeout)
    if not (reply["timeout"] or reply["status"] == 503):
        return Pulse(Server(spec), "alive")
    return Pulse(Server(spec), "silent", totals(client.fetch(spec, "/metrics", None, timeout)["body"], TOKENS))


def _vllm(client: Client, spec: ProcessSpec, page: bytes, timeout: float) -> list[Pulse]:
    """Ranks are judged one by one, since the others' counters go on while one hangs."""

    def read_counters() -> dict[str, dict[str, float]]:
        return totals_by("engine", client.fetch(spec, "/metrics", None, timeout)["body"], TOKENS)

    before = after = totals_by("engine", page, TOKENS)
    if totals(page, [RUNNING]).get(RUNNING):  # a server under load shows by itself that it works
        time.sleep(GLANCE_SECONDS)
        after = read_counters()
    engines = sorted(before, key=lambda label: (len(label), label)) or [""]

    def pulse(engine: str) -> Pulse:
        server, counters = Server(spec, engines.index(engine) if len(engines) > 1 else None), before.get(engine, {})
        if after.get(engine, counters) != counters:
            return Pulse(server, "alive")
        if not _takes_plain_requests(server):
            return Pulse(server, "unknown")
        reply = _smallest_request(client, server, timeout)
        if _is_server_error(reply):
            return Pulse(server, "failing")
        if not reply["timeout"]:
            return Pulse(server, "alive" if reply["status"] == 200 else "unknown")
        if not counters:
            return Pulse(server, "unclear")
        return Pulse(server, "silent" if read_counters().get(engine, counters) == counters else "alive", counters)

    return list(client.pool.all(engines, pulse).values())


def _takes_plain_requests(server: Server) -> bool:
    """A connector that fleet does not know may wait for ever for the other half of a request."""
    return server.spec["kind"] == "serve" or protocol_of(Route(server, server)) is not None


def _smallest_request(client: Client, server: Server, timeout: float) -> HttpReply:
    """It names no model, so that the server takes its own."""
    headers = None if server.dp_rank is None else {"X-data-parallel-rank": str(server.dp_rank)}
    for path, body in _VLLM_REQUESTS:
        reply = client.fetch(server.spec, path, body, timeout, headers)
        if reply["status"] in (None, 200, 401) or _is_server_error(reply):
            break
    return reply


def _is_server_error(reply: HttpReply) -> bool:
    """501 only says that the model does not support this kind of request."""
    return (reply["status"] or 0) >= 500 and reply["status"] != 501
