"""The rules of the KV connectors."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import Any

from fleet.checks.finding import Finding, found
from fleet.checks.launch import Launch, as_map, launches, number
from fleet.checks.ports import port_setting
from fleet.checks.versions import Version, dotted, of_image, planned, released
from fleet.plan.model import Plan, Process

# The first vllm-ascend that has each connector, and the first that has it no more.
_CONNECTORS: dict[str, tuple[Version, Version]] = {
    "MooncakeConnectorV1": ((0,), (99,)),
    "MooncakeLayerwiseConnector": ((0,), (99,)),
    "MooncakeConnectorStoreV1": ((0,), (99,)),
    "MultiConnector": ((0,), (99,)),
    "AscendStoreConnector": ((0, 12), (99,)),
    "MooncakeHybridConnector": ((0, 19), (99,)),
    "LLMDataDistCMgrConnector": ((0,), (0, 12)),
}
_PROXIES = {"MooncakeConnectorV1": "layerwise-proxy", "MooncakeLayerwiseConnector": "pd-proxy"}  # which never fit
_RPC_PORTS = range(15000, 17001)  # each worker's transfer engine draws one
# Between Mooncake's two ranges, and below those that Linux gives to outgoing connections.
_QUIET_PORT = {"prefill": 18100, "decode": 18200}


def check_kv(plan: Plan) -> Iterator[Finding]:
    engines = [launch for launch in launches(plan) if launch.vllm]
    for launch in engines:
        plugin = released(planned(plan, launch.process, "vllm-ascend"))
        if launch.vllm_ascend:
            yield from check_connectors(launch, plugin, released(planned(plan, launch.process, "vllm")))
        if launch.mooncake and launch.process.kind in ("prefill", "decode"):
            peers = [other for other in engines if {other.process.kind, launch.process.kind} == {"prefill", "decode"}]
            peers = list({(peer.role, peer.process.host): peer for peer in peers}.values())
            yield from _sizes(launch, peers)
            yield from _settings(plan, launch, peers, plugin)
            yield from _port_range(plan, launch)


def check_connectors(launch: Launch, plugin: Version | None, vllm: Version | None) -> Iterator[Finding]:
    for settings in launch.connectors:
        name, module = str(settings.get("kv_connector")), settings.get("kv_connector_module_path")
        since, until = _CONNECTORS.get(name, ((0,), (99,)))
        nearest = difflib.get_close_matches(name, _CONNECTORS, n=1, cutoff=0.85)
        if module and name in _CONNECTORS:
            yield found(
                "connector-module",
                f"{launch.role} names a module for {name}: vLLM ignores that up to 0.19, and fails on it from 0.20.2",
                f"kv_connector_module_path: {module}",
                "Remove kv_connector_module_path; the connector is registered by its name.",
                certain=bool(vllm and vllm >= (0, 20, 2)) and module == "vllm_ascend.distributed.mooncake_connector",
            )
        if plugin and not since <= plugin < until:
            message = f"vllm-ascend {dotted(plugin)} has no {name}"
            fix = "Use MooncakeConnectorV1, or a release that has this one."
            yield found("connector", message, f"kv_connector of {launch.role}", fix, certain=not module)
        elif name not in _CONNECTORS and nearest and not module:
            message = f"fleet knows no connector {name} in vllm-ascend"
            yield found("connector", message, f"kv_connector of {launch.role}", f"Did you mean {nearest[0]}?")


def _sizes(launch: Launch, peers: list[Launch]) -> Iterator[Finding]:
    extra = as_map(launch.mooncake.get("kv_connector_extra_config"))
    blocks = {kind: as_map(extra.get(kind)) for kind in ("prefill", "decode")}
    pulls = launch.mooncake["kv_connector"] == "MooncakeConnectorV1"
    derive = "Remove the size blocks from the KV settings; fleet derives them from tp and dp."

    def wrong(message: str, fix: str, certain: bool) -> Finding:
        stated = "; ".join(f"{kind}: {block}" for kind, block in blocks.items())
        return found("kv-sizes", message, stated, fix, certain=certain)

    def size(kind: str, key: str) -> Any:
        return number(blocks[kind].get(key), 1)

    if not all(key in block for block in blocks.values() for key in ("tp_size", "dp_size")):
        yield wrong(f"the KV settings of {launch.role} lack tp_size or dp_size for one side", derive, pulls)
        return
    for side in [launch, *peers]:
        kind = side.process.kind
        if (size(kind, "tp_size"), size(kind, "dp_size")) != (side.tp, side.dp):
            message = f"{side.role} runs tp {side.tp} and dp {side.dp}, but the KV settings of {launch.role} differ"
            yield wrong(message, derive, side is launch)
    if pulls and size("prefill", "tp_size") < size("decode", "tp_size"):
        yield wrong("prefill's tp is below decode's", "Give prefill at least decode's tp.", True)
    if launch.process.kind == "decode" and launch.pp > 1:
        yield wrong(f"{launch.role} has pp {launch.pp}, but decode must have 1", "Use tp or dp for decode.", pulls)
    if launch.pp > 1 and launch.pcp > 1:
        yield wrong(f"{launch.role} has both pp and prefill context parallel", "Keep one of the two.", pulls)


def _settings(plan: Plan, launch: Launch, peers: list[Launch], plugin: Version | None) -> Iterator[Finding]:
    process, settings = launch.process, launch.mooncake
    name, engine_id = settings["kv_connector"], launch.connectors[0].get("engine_id")
    for other in [str(peer.mooncake["kv_connector"]) for peer in peers if peer.mooncake and process.kind == "prefill"]:
        if other != name:
            message = "prefill and decode use different connectors"
            yield found("connector", message, f"{name}, {other}", "Set kv.connector once, at the top.", certain=True)
    if plan.front and plan.front.engine == _PROXIES.get(name):
        message = f"the proxy sends requests in the wrong order for {name}"
        yield found("connector", message, plan.front.engine, "Let fleet choose the proxy.", certain=True)
    problems = []
    if engine_id is not None and any(
        peer.connectors[0].get("engine_id") == engine_id for peer in peers if peer.mooncake
    ):
        problems.append(("prefill and decode have the same engine id", f"engine_id: {engine_id}", "Remove engine_id."))
    if process.env.get("VLLM_ASCEND_BALANCE_SCHEDULING") == "1":
        message = f"{launch.role} has balance scheduling on, which newer releases refuse when prefill is apart"
        problems.append((message, "VLLM_ASCEND_BALANCE_SCHEDULING=1", "Remove it from this role's `env`."))
    if (
        plugin
        and plugin[:2] == (0, 11)
        and "use_ascend_direct" not in as_map(settings.get("kv_connector_extra_config"))
    ):
        message = "on vllm-ascend 0.11 Mooncake may not connect without use_ascend_direct"
        problems.append((message, "it is not in kv_connector_extra_config", "Set kv.extra.use_ascend_direct: true."))
    together = any(peer.process.host == process.host for peer in peers)
    if together and process.hardware == "ascend-a2" and "HCCL_INTRA_ROCE_ENABLE" not in process.env:
        message = "prefill and decode share an A2 host, where KV transfer may need RoCE"
        problems.append((message, "HCCL_INTRA_ROCE_ENABLE is not set", "If transfers fail, set it to 1 under `env`."))
    yield from (found("kv-settings", *problem) for problem in problems)


def _port_range(plan: Plan, launch: Launch) -> Iterator[Finding]:
    """Mooncake draws its own ports first, and the connector fails if it finds its KV port taken."""
    process = launch.process
    listener = "decode" if launch.mooncake["kv_connector"] == "MooncakeLayerwiseConnector" else "prefill"
    if not launch.vllm_ascend or process.kind != listener:  # the other side never binds its KV ports
        return
    first = int(number(launch.mooncake.get("kv_port"), 14579))
    last = first + launch.dp * launch.tp * launch.pp * launch.pcp - 1
    for drawn in (_transport_ports(plan, process), _RPC_PORTS):
        if first <= drawn[-1] and last >= drawn[0]:
            setting, quiet = port_setting(plan, process, "kv"), _QUIET_PORT[listener]
            yield found(
                "kv-port-range",
                f"the KV ports of {launch.role} lie among those that Mooncake draws at random",
                f"kv_port {first}-{last}; Mooncake {drawn[0]}-{drawn[-1]}",
                f"Now and then a start fails with 'Address already in use'. Set {setting} to {quiet}.",
            )


def _transport_ports(plan: Plan, process: Process) -> range:
    """Each chip draws one port from a block of its own, and the blocks follow the chips' ids."""
    chips = 1 + max((chip for each in plan.on(process.host) for chip in each.devices), default=0)
    image = released(of_image(process))  # a fork keeps the image's Mooncake
    if image and image < (0, 15):  # Mooncake 0.3.7, which does not read ASCEND_BASE_PORT
        base, block = 20000, 1000
    else:
        base, block = int(number(process.env.get("ASCEND_BASE_PORT"), 20000)), 100
    return range(base, base + chips * block + 1)
