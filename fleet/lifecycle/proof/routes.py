"""Which prefill and decode servers to try together, and how a request passes between them. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fleet.lifecycle.log_sources import source_of
from fleet.plan import ports
from fleet.plan.command_line import KV_CONFIG, CommandLine
from fleet.plan.engines import sglang, vllm
from fleet.remote.types import ProcessSpec

Protocol = Literal["pull", "push", "bootstrap"]

# Any other connector may need more of a proxy than fleet knows, and a wrong request can hang an engine.
_PROTOCOLS: dict[str, Protocol] = {
    "MooncakeConnectorV1": "pull",
    "MooncakeHybridConnector": "pull",
    "LLMDataDistCMgrConnector": "pull",
    "NixlConnector": "pull",
    "MooncakeLayerwiseConnector": "push",
}


@dataclass(frozen=True)
class Server:
    """A process that takes requests, and which of the data-parallel ranks behind it is meant."""

    spec: ProcessSpec
    dp_rank: int | None = None

    def __str__(self) -> str:
        rank = "" if self.dp_rank is None else f" (DP rank {self.dp_rank})"
        return source_of(self.spec) + rank


@dataclass(frozen=True)
class Route:
    prefill: Server
    decode: Server

    def __str__(self) -> str:
        return f"{self.prefill} to {self.decode}"


def routes_of(specs: Sequence[ProcessSpec]) -> list[Route]:
    """The fewest pairs in which every server takes part."""
    prefills, decodes = _servers(specs, "prefill"), _servers(specs, "decode")
    if not (prefills and decodes):
        return []
    count = max(len(prefills), len(decodes))
    return [Route(prefills[n % len(prefills)], decodes[n % len(decodes)]) for n in range(count)]


def _servers(specs: Sequence[ProcessSpec], kind: str) -> list[Server]:
    servers = []
    for spec in specs:
        if spec["kind"] == kind and spec["port"]:
            count = _dp_ranks_behind(spec)
            servers += [Server(spec, rank) for rank in range(count)] if count > 1 else [Server(spec)]
    return servers


def _dp_ranks_behind(spec: ProcessSpec) -> int:
    """How many ranks a vLLM server balances between. A header picks one of them."""
    line = _as_vllm(spec)
    if KV_CONFIG not in line.flags or {"data-parallel-rank", "data-parallel-external-lb"} & line.flags.keys():
        return 1
    hybrid = "data-parallel-hybrid-lb" in line.flags or "data-parallel-start-rank" in line.flags
    return int(line.number("data-parallel-size-local" if hybrid else "data-parallel-size", 1))


def protocol_of(route: Route) -> Protocol | None:
    prefill, decode = _protocol(route.prefill.spec), _protocol(route.decode.spec)
    return prefill if prefill == decode else None


def _protocol(spec: ProcessSpec) -> Protocol | None:
    if is_sglang_pd(spec):
        return "bootstrap"
    names = [str(connector.get("kv_connector")) for connector in _as_vllm(spec).connectors]
    return next((_PROTOCOLS[name] for name in names if name in _PROTOCOLS), None)


def is_sglang_pd(spec: ProcessSpec) -> bool:
    flags = _as_sglang(spec).flags
    return flags.get("disaggregation-mode") == spec["kind"] and flags.get("disaggregation-transfer-backend") != "fake"


def bootstrap_port(spec: ProcessSpec) -> int:
    return int(_as_sglang(spec).number("disaggregation-bootstrap-port", ports.BOOTSTRAP))


def _as_vllm(spec: ProcessSpec) -> CommandLine:
    """A role's own command may start either engine, so a command line is read both ways."""
    return CommandLine.parse(spec["settings"]["argv"], vllm.ALIASES)


def _as_sglang(spec: ProcessSpec) -> CommandLine:
    return CommandLine.parse(spec["settings"]["argv"], sglang.ALIASES)
