"""The program in front, chosen by what stands behind it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fleet.plan import ports
from fleet.plan.engines import transfer
from fleet.plan.engines.base import WILDCARDS, Launch, Site, is_loopback, joined, listening
from fleet.plan.model import Expanding, Gate
from fleet.plan.ports import Wish
from fleet.plan.topology import Rank, Unit

# vllm-ascend's proxies, by their place in its source tree.
SCRIPTS = {
    "pd-proxy": "examples/disaggregated_prefill_v1/load_balance_proxy_server_example.py",
    "layerwise-proxy": "examples/disaggregated_prefill_v1/load_balance_proxy_layerwise_server_example.py",
    "epd-proxy": "examples/disaggregated_encoder/disagg_epd_proxy.py",
    "epd-layerwise-proxy": "examples/epd_disaggregated/epd_load_balance_proxy_layerwise_server_example.py",
}
BACK_ENDS = ("encode", "prefill", "decode", "serve")
_ROUTERS = {"vllm-router": ("vllm-router",), "sglang-router": ("python", "-m", "sglang_router.launch_router")}
# sglang-router takes its key only as a flag, so the flag is added inside the process, where ps cannot see it.
_KEYED_SGLANG_ROUTER = (
    "import os, runpy, sys; sys.argv += ['--api-key', os.environ['OPENAI_API_KEY']]; "
    "runpy.run_module('sglang_router.launch_router', run_name='__main__')"
)


def _choose(proxy: Unit, units: Sequence[Unit]) -> str:
    kinds = {unit.role.kind for unit in units if unit.role.kind in BACK_ENDS}
    if kinds - {"encode"} not in ({"prefill", "decode"}, {"serve"}):
        found = " and ".join(sorted(kinds)) or "nothing"
        raise proxy.role.error(f"has {found} behind it", "A proxy needs both prefill and decode, or else serve.")
    if proxy.role.inventory.engine == "sglang":
        program = (proxy.role.own.entrypoint or ("",))[0].rpartition("/")[2]
        # Only the new router has this flag. A program of that name without it gets sglang-router's flags.
        is_new = program == "sgl-router" and "model-id" in proxy.role.args(proxy.head.host)
        return "sgl-router" if is_new else "sglang-router"
    layerwise = any(transfer.connector(unit.role, units) == transfer.LAYERWISE for unit in units)
    if "encode" in kinds:
        return "epd-layerwise-proxy" if layerwise else "epd-proxy"
    return "vllm-router" if "serve" in kinds else "layerwise-proxy" if layerwise else "pd-proxy"


def wishes(unit: Unit, units: Sequence[Unit]) -> Iterable[Wish]:
    name = _choose(unit, units)
    yield from ports.http_wishes(unit, ports.VLLM_ROUTER if name == "vllm-router" else ports.HTTP["proxy"])
    if name in _ROUTERS:
        yield ports.head_wish(unit, "prometheus-port", "metrics", ports.ROUTER_METRICS)


def launch(site: Site, unit: Unit, rank: Rank) -> Launch:
    role, name = unit.role, _choose(unit, site.units)
    for behind in site.of_kind(*BACK_ENDS):
        if not site.ports.of(behind, "http"):
            raise behind.role.error("has no port for the proxy to call", "Add port: N.")
    if name == "sgl-router":
        return _sgl_router(site, unit, rank)
    settled = listening(site, unit, rank)
    if name in _ROUTERS:
        keyed = name == "sglang-router" and role.inventory.api_key_env
        program = ("python", "-c", _KEYED_SGLANG_ROUTER) if keyed else _ROUTERS[name]
        settled["prometheus-port"] = site.ports.of(unit, "metrics")
    else:
        program = ("python", Expanding(f"$FLEET_PROXY_DIR/{SCRIPTS[name].rpartition('/')[2]}"))
    if "layerwise" in name:
        settled["host"] = _called_back_at(unit, rank)
    return Launch(
        name,
        role.own.entrypoint or program,
        Gate(
            "http",
            site.ports.of(unit, "http", rank.number),
            "/health" if name in (*_ROUTERS, "epd-proxy") else "/healthcheck",
        ),
        args=_back_ends(site, name),
        settled=settled,
        key_variables=("OPENAI_API_KEY",),
    )


def _sgl_router(site: Site, unit: Unit, rank: Rank) -> Launch:
    """The router in SGLang 1.0's images. It asks each worker for its role and its bootstrap port."""
    role = unit.role
    if role.inventory.api_key_env:
        fix = "Remove it, and add `sglang-router: {pip: sglang-router}` under install."
        raise role.error("fleet cannot give sgl-router the API key", fix, "entrypoint")
    servers = site.servers(*BACK_ENDS)
    return Launch(
        "sgl-router",
        role.own.entrypoint or (),
        Gate("http", site.ports.of(unit, "http", rank.number), "/readiness"),  # /health does not wait for workers
        args={
            "worker-urls": [f"http://{joined(address, port)}" for _, address, port in servers],
            "no-tokenizer": True,
        },
        settled=listening(site, unit, rank),
    )


def _called_back_at(unit: Unit, rank: Rank) -> str:
    """A layerwise proxy tells decoders to call it at its --host."""
    role = unit.role
    address = role.address(rank.host)
    host = role.args(rank.host).get("host") or address
    if host in WILDCARDS or (is_loopback(str(host)) and not is_loopback(address)):
        problem = f"decoders call a layerwise proxy back at this address, and cannot at {host}"
        raise role.inventory.error(role.path_of("args", "host", rank.host), problem, fix="Remove this flag.")
    return host if isinstance(host, str) else address


def _back_ends(site: Site, name: str) -> dict[str, Any]:
    urls = {kind: [f"http://{joined(address, port)}" for _, address, port in site.servers(kind)] for kind in BACK_ENDS}
    if name == "epd-proxy":
        return {
            "encode-servers-urls": ",".join(urls["encode"]),
            "prefill-servers-urls": ",".join(urls["prefill"]) or "disable",
            "decode-servers-urls": ",".join(urls["decode"] or urls["serve"]),
        }
    if name in _ROUTERS and urls["serve"]:
        return {"worker-urls": urls["serve"]}
    if name in _ROUTERS:
        bootstrap = [site.ports.of(unit, "bootstrap") or ports.BOOTSTRAP for unit, _, _ in site.servers("prefill")]
        prefill = [list(pair) for pair in zip(urls["prefill"], bootstrap, strict=True)]
        return {"pd-disaggregation": True, "prefill": prefill, "decode": [[url] for url in urls["decode"]]}
    flags: dict[str, Any] = {}
    for kind, prefix in zip(BACK_ENDS, ("encoder", "prefiller", "decoder", "pd"), strict=True):
        if servers := site.servers(kind):
            flags[f"{prefix}-hosts"] = [address for _, address, _ in servers]
            flags[f"{prefix}-ports"] = [port for _, _, port in servers]
    return flags
