"""SGLang: one host or several, whole or as prefill and decode."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from fleet.plan import ports
from fleet.plan.engines import pool
from fleet.plan.engines.base import Launch, Site, joined, listening, refuse_shared_rank, size_aliases, size_flags
from fleet.plan.model import Expanding, Gate, Milestone
from fleet.plan.ports import Wish
from fleet.plan.topology import ATTENTION_DP, Rank, Unit

SIZES = {"tp": "tp-size", "dp": "dp-size", "pp": "pp-size"}
ALIASES = {
    **size_aliases(**SIZES),
    "model": "model-path",
    "nccl-init-addr": "dist-init-addr",
}
MILESTONES = (
    Milestone("meeting the other ranks", r"Init (?:parallel|torch distributed) begin"),
    Milestone("loading weights", r"Load weight begin"),
    Milestone("loading weights", r"(?:loading|checkpoint) shards: +(?P<percent>\d+)%"),
    Milestone("sizing the KV cache", r"Load weight end|Memory pool end"),
    Milestone("capturing graphs", r"Capture .* begin"),
    Milestone("capturing graphs", r"Capturing batches.*?(?P<percent>\d+)%"),
    Milestone("starting the server", r"max_total_num_tokens="),
)
_BOOTSTRAP, _STORE_URL = "disaggregation-bootstrap-port", "ASCEND_MF_STORE_URL"
_POOL_CONFIG, _POOL_FILE = "hicache-storage-backend-extra-config", "SGLANG_HICACHE_MEMCACHE_CONFIG_PATH"
_DP_ATTENTION_PORTS = (0, 1, 2, 3, 4, 5, 6, 13)


def _port_in(text: object) -> int | None:
    found = re.search(r":([0-9]{1,5})$", str(text))
    return int(found[1]) if found else None


def _store_owner(units: Sequence[Unit]) -> Unit | None:
    """The first prefill instance holds the store through which Ascend's transfer engines meet."""
    first = next((unit for unit in units if unit.role.kind == "prefill" and unit.role.is_engine), None)
    return first if first and first.role.hardware(first.head.host).vendor == "ascend" else None


def wishes(unit: Unit, units: Sequence[Unit]) -> Iterable[Wish]:
    role, host = unit.role, unit.head.host
    # Followers bind the port too, for a dummy health server.
    yield from ports.http_wishes(unit, ports.SGLANG_SERVE if role.kind == "serve" else ports.HTTP[role.kind], True)
    stated = _port_in(role.args(host).get("dist-init-addr"))
    if unit.spans or unit.sizes.dp_divides or stated:
        default = ports.DIST_INIT + ports.DIST_INIT_STRIDE * unit.seat
        binds = {0: _DP_ATTENTION_PORTS if unit.sizes.dp_divides else (0,)}
        yield Wish("dist-init", stated and stated + ports.DIST_INIT_STRIDE * unit.nth, default, binds)
    if role.kind == "prefill":
        yield ports.head_wish(unit, _BOOTSTRAP, "bootstrap", ports.BOOTSTRAP)
    if unit is _store_owner(units):
        yield Wish("kv", _port_in(role.env(host).get(_STORE_URL)) or role.kv.port, ports.MEMFABRIC_STORE, {0: [0]})


def launch(site: Site, unit: Unit, rank: Rank) -> Launch:
    role, model = unit.role, unit.role.model
    assert model is not None
    if role.kind == "encode":
        raise role.error("an encode role needs vLLM", "Set engine: vllm, or run it with command.")
    refuse_shared_rank(unit, rank, "node-rank")
    result = Launch(
        "sglang",
        role.setting("entrypoint", rank.host) or ("sglang", "serve"),
        # A follower's dummy server answers 200 whatever happens, so only rank 0 is asked.
        Gate("http", site.ports.of(unit, "http"), "/health") if rank.serves else Gate("alive"),
        args={
            "served-model-name": model.name,
            "enable-dp-attention": unit.sizes.dp_divides or None,
            "speculative-draft-model-path": model.draft,
            **({"nnodes": len(unit.ranks), "node-rank": rank.number} if unit.spans else {}),
        },
        settled={
            "model": None,
            "model-path": model.path,
            **listening(site, unit, rank),
            **size_flags(unit, rank, **SIZES),
        },
        milestones=MILESTONES,
    )
    if role.number(ATTENTION_DP, rank.host):
        if (role.stated("dp", rank.host) or 1) > 1:
            raise role.error(f"has both dp and {ATTENTION_DP}", f"Keep dp for SGLang 0.5, or {ATTENTION_DP} for 1.0.")
        del result.args["enable-dp-attention"]
    if port := site.ports.of(unit, "dist-init"):
        flags = result.settled if unit.number else result.args  # a stated address can suit only one instance
        flags["dist-init-addr"] = joined(role.address(unit.head.host), port)
    if role.kind != "serve":
        _disaggregate(result, site, unit, rank)
    if role.pool:
        _join_pool(result, site, unit)
    if role.inventory.api_key_env:
        if role.args(rank.host).get("config"):
            raise role.error(
                "api_key_env reaches SGLang through --config", "Move that file's settings to args.", "args"
            )
        result.key_variables, result.key_file = ("SGLANG_API_KEY",), "api-key.yaml"
        result.settled["config"] = Expanding(f"$FLEET_FILES/{result.key_file}")
    return result


def _disaggregate(launch: Launch, site: Site, unit: Unit, rank: Rank) -> None:
    hardware = unit.role.hardware(rank.host)
    launch.args["disaggregation-mode"] = unit.role.kind
    if hardware.vendor == "ascend":
        launch.args["disaggregation-transfer-backend"] = "ascend"
    if port := site.ports.of(unit, "bootstrap"):
        launch.settled[_BOOTSTRAP] = port
    if owner := _store_owner(site.units):
        launch.env[_STORE_URL] = f"tcp://{joined(owner.role.address(owner.head.host), site.ports.of(owner, 'kv'))}"
    if hardware.name == "ascend-a2":
        launch.env["ASCEND_MF_TRANSFER_PROTOCOL"] = "device_rdma"


def _join_pool(launch: Launch, site: Site, unit: Unit) -> None:
    settings = unit.role.pool
    if settings is None or settings.backend != "memcache":
        raise unit.role.inventory.error(("kv", "pool"), "with SGLang the pool is memcache", fix="Write pool: memcache.")
    launch.args |= {
        "enable-hierarchical-cache": True,
        "hicache-storage-backend": "npu_memcache",
        _POOL_CONFIG: {
            "meta_service_url": f"tcp://{pool.master_at(site)}",
            "config_store_url": f"tcp://{pool.master_at(site, 'config-store')}",
            **settings.config,
            **settings.extra,
        },
    }
    protocol = unit.role.hardware(unit.head.host).pool_protocol
    if protocol and not unit.role.env(unit.head.host).get(_POOL_FILE):  # the flag would override that file
        launch.at_start = partial(_with_pool_defaults, {"protocol": protocol, "dram_size": "1GB"})


def _with_pool_defaults(defaults: dict[str, str], args: dict[str, Any]) -> dict[str, Any]:
    """The back end requires these two, and its own default protocol needs RDMA cards in the host."""
    config = args.get(_POOL_CONFIG)
    return {**args, _POOL_CONFIG: {**defaults, **config}} if isinstance(config, dict) else args
