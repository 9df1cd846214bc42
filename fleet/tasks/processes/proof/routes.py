"""Which prefill and decode servers to try together, and how a request passes between them. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fleet.records import Spec
from fleet.tasks.processes.changes import flags_of

Protocol = Literal["pull", "push", "bootstrap"]

# Any other connector may need more of a proxy than fleet knows, and a wrong request can hang an engine.
_PROTOCOLS: dict[str, Protocol] = {
    "MooncakeConnectorV1": "pull",
    "MooncakeHybridConnector": "pull",
    "LLMDataDistCMgrConnector": "pull",
    "NixlConnector": "pull",
    "MooncakeLayerwiseConnector": "push",
}
_SGLANG_BOOTSTRAP_PORT = 8998


@dataclass(frozen=True)
class Server:
    """A process that takes requests, and which of the data-parallel ranks behind it is meant."""

    spec: Spec
    dp_rank: int | None = None

    def __str__(self) -> str:
        rank = "" if self.dp_rank is None else f" (DP rank {self.dp_rank})"
        return f"{self.spec['label']} on {self.spec['host']}{rank}"


@dataclass(frozen=True)
class Route:
    prefill: Server
    decode: Server

    def __str__(self) -> str:
        return f"{self.prefill} to {self.decode}"


def routes_of(specs: Sequence[Spec]) -> list[Route]:
    """The fewest pairs in which every server takes part."""
    prefills, decodes = _servers(specs, "prefill"), _servers(specs, "decode")
    if not (prefills and decodes):
        return []
    count = max(len(prefills), len(decodes))
    return [Route(prefills[n % len(prefills)], decodes[n % len(decodes)]) for n in range(count)]


def _servers(specs: Sequence[Spec], kind: str) -> list[Server]:
    servers = []
    for spec in specs:
        if spec["kind"] == kind and spec["port"]:
            count = _dp_ranks_behind(spec)
            servers += [Server(spec, rank) for rank in range(count)] if count > 1 else [Server(spec)]
    return servers


def _dp_ranks_behind(spec: Spec) -> int:
    """How many ranks a vLLM server balances between. A header picks one of them."""
    flags = _flags(spec)
    if "--kv-transfer-config" not in flags or "--data-parallel-rank" in flags or any("external-lb" in f for f in flags):
        return 1
    hybrid = "--data-parallel-hybrid-lb" in flags or "--data-parallel-start-rank" in flags
    count = flags.get("--data-parallel-size-local" if hybrid else "--data-parallel-size", "")
    return int(count) if count.isdecimal() else 1


def protocol_of(route: Route) -> Protocol | None:
    prefill, decode = _protocol(route.prefill.spec), _protocol(route.decode.spec)
    return prefill if prefill == decode else None


def _protocol(spec: Spec) -> Protocol | None:
    if is_sglang_pd(spec):
        return "bootstrap"
    names = re.findall(r'"kv_connector": "(\w+)"', _flags(spec).get("--kv-transfer-config", ""))
    return next((_PROTOCOLS[name] for name in names if name in _PROTOCOLS), None)


def is_sglang_pd(spec: Spec) -> bool:
    flags = _flags(spec)
    return (
        flags.get("--disaggregation-mode") == spec["kind"] and flags.get("--disaggregation-transfer-backend") != "fake"
    )


def bootstrap_port(spec: Spec) -> int:
    stated = _flags(spec).get("--disaggregation-bootstrap-port", "")
    return int(stated) if stated.isdecimal() else _SGLANG_BOOTSTRAP_PORT


def _flags(spec: Spec) -> dict[str, str]:
    return flags_of(spec["settings"]["argv"])
