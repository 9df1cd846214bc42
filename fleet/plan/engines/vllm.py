"""vLLM: one host, internal, hybrid or external DP, TP and PP across hosts, or Ray."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from fleet.plan import ports
from fleet.plan.engines import transfer
from fleet.plan.engines.base import Launch, Site, listening, refuse_shared_rank, size_aliases, size_flags
from fleet.plan.model import Gate, Milestone
from fleet.plan.ports import Wish
from fleet.plan.topology import LOCAL_SIZE, Rank, Unit

SIZES = {"tp": "tensor-parallel-size", "dp": "data-parallel-size", "pp": "pipeline-parallel-size"}
ALIASES = {
    **size_aliases(**SIZES),
    "-dpl": "data-parallel-size-local",
    "-dpn": "data-parallel-rank",
    "-dpr": "data-parallel-start-rank",
    "-dpa": "data-parallel-address",
    "-dpp": "data-parallel-rpc-port",
    "-dpb": "data-parallel-backend",
    "-dph": "data-parallel-hybrid-lb",
    "-dpe": "data-parallel-external-lb",
    "-dcp": "decode-context-parallel-size",
    "-pcp": "prefill-context-parallel-size",
    "-ep": "enable-expert-parallel",
    "-asc": "api-server-count",
    "-ac": "attention-config",
    "-cc": "compilation-config",
    "-sc": "speculative-config",
    "-q": "quantization",
    "-n": "nnodes",
    "-r": "node-rank",
    # Some guides use these. They work because argparse accepts the start of a name.
    "tensor-parallel": "tensor-parallel-size",
    "data-parallel": "data-parallel-size",
    "pipeline-parallel": "pipeline-parallel-size",
}
MILESTONES = (
    Milestone("reading arguments", r"non-default args:|vLLM API server version"),
    Milestone("joining the head", r"in headless mode|headless multiproc executor"),
    Milestone("starting the engine", r"Initializing a V1 LLM engine"),
    Milestone("loading weights", r"Starting to load model"),
    Milestone("loading weights", r"Loading \w+ checkpoint shards: +(?P<percent>\d+)%"),
    Milestone("profiling", r"Loading (?:model )?weights took|torch\.compile (?:takes|took)"),
    Milestone("sizing the KV cache", r"KV cache size: "),
    Milestone("capturing graphs", r"Capturing \w+ graphs.*?(?P<percent>\d+)%"),
    Milestone("starting the server", r"init engine \(.*\) took|Starting vLLM (?:API )?server"),
)
_RPC, _MASTER = "data-parallel-rpc-port", "master-port"
_OWN_READY_LIMIT = 600  # vLLM's default, in seconds


def wishes(unit: Unit, units: Sequence[Unit]) -> Iterable[Wish]:
    yield from ports.http_wishes(unit, ports.HTTP[unit.role.kind])
    if unit.sizes.dp > 1 and len(unit.ranks) > 1:
        yield ports.head_wish(unit, _RPC, "dp-rpc", ports.DP_RPC)
    if unit.spans:
        yield ports.head_wish(unit, _MASTER, "master", ports.MASTER)
    yield from transfer.wishes(unit, units)


def launch(site: Site, unit: Unit, rank: Rank) -> Launch:
    role, model = unit.role, unit.role.model
    assert model is not None and model.path is not None
    refuse_shared_rank(unit, rank, "data-parallel-rank", "data-parallel-start-rank", "node-rank")
    entrypoint = role.setting("entrypoint", rank.host) or ("vllm", "serve")
    positional = entrypoint[-1] == "serve"
    port = site.ports.of(unit, "http", rank.number)
    result = Launch(
        "vllm",
        [*entrypoint, model.path] if positional else entrypoint,
        Gate("http", port, "/health") if rank.serves else Gate("alive"),
        args={"served-model-name": model.name, **_rank_flags(unit, rank)},
        settled={
            "model": None if positional else model.path,
            **(listening(site, unit, rank) if rank.serves else {"host": None, "port": None}),
            **size_flags(unit, rank, **SIZES),
        },
        negates=True,
        milestones=MILESTONES,
        key_variables=("VLLM_API_KEY",),
        default_env={"VLLM_ENGINE_READY_TIMEOUT_S": str(_ready_limit(unit))},
        at_start=transfer.with_new_engine_id,
    )
    for flag, use in ((_RPC, "dp-rpc"), (_MASTER, "master")):
        if granted := site.ports.of(unit, use):
            result.settled[flag] = granted
    if not rank.serves and "api-server-count" not in role.per_host(rank.host).args:
        result.settled["api-server-count"] = None  # a headless rank refuses it
    if model.draft:
        result.args["speculative-config"] = {"model": model.draft}
    transfer.connect(result, site, unit, rank)
    return result


def _ready_limit(unit: Unit) -> int:
    """vLLM ends itself when its engines take longer than this to load, so it must wait as long as fleet does."""
    return max(math.ceil(unit.role.own.ready.timeout or Gate.timeout), _OWN_READY_LIMIT)


def _rank_flags(unit: Unit, rank: Rank) -> dict[str, Any]:
    """How the processes of one instance find each other."""
    if len(unit.ranks) == 1:
        return {}
    head, dp_rank = unit.role.address(unit.head.host), rank.first_worker // unit.sizes.group
    flags: dict[str, Any] = {"headless": not rank.serves or None}
    if unit.spans:
        flags |= {"nnodes": len(unit.ranks), "node-rank": rank.number, "master-addr": head}
    if unit.sizes.dp > 1:
        flags["data-parallel-address"] = head
    if unit.mode == "external":
        flags["data-parallel-rank"] = dp_rank
    elif not unit.spans:
        flags[LOCAL_SIZE] = rank.chips // unit.sizes.group
        # A start rank on a process that is not headless means hybrid DP, so the head of internal DP has none.
        flags["data-parallel-start-rank"] = dp_rank if dp_rank or unit.mode == "hybrid" else None
        flags["data-parallel-hybrid-lb"] = unit.mode == "hybrid" or None
    return flags
