"""How vLLM's servers hand each other KV and encoder caches."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from fleet.inventory import KvPool
from fleet.inventory.values import merged, without_nulls
from fleet.plan import ports
from fleet.plan.addresses import ip_on_host
from fleet.plan.command_line import KV_CONFIG, KV_EXTRA, CommandLine, as_map, connectors_in, json_object
from fleet.plan.engines import pool
from fleet.plan.engines.base import EngineCommand
from fleet.plan.instances import PlacedInstance, Rank
from fleet.plan.model import START_ID, Expanding, Sizes
from fleet.plan.placement import Placement
from fleet.plan.ports import PortRequest
from fleet.plan.roles import RoleView

LAYERWISE = "MooncakeLayerwiseConnector"
KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer", "serve": "kv_both"}
_MOONCAKE = ("MooncakeConnectorV1", LAYERWISE, "MooncakeHybridConnector")
_SIZED = (*_MOONCAKE, "LLMDataDistCMgrConnector")  # these must be told the sizes of both sides
_NIXL, _NIXL_PORT = "NixlConnector", "VLLM_NIXL_SIDE_CHANNEL_PORT"
_EC_CONFIG, _EC_EXTRA = "ec-transfer-config", "ec_connector_extra_config"


def mooncake_settings(line: CommandLine) -> dict[str, object]:
    """The settings of vllm-ascend's connector from prefill to decode, if it is in use."""
    return next((each for each in line.connectors if each.get("kv_connector") in _MOONCAKE), {})


def _written(role: RoleView, host: str) -> tuple[dict[str, object], bool]:
    """The KV config under `args`, and whether it is complete. A complete one is passed as it stands."""
    value = role.args(host).get(KV_CONFIG, {})
    if isinstance(value, dict):
        return value, {"kv_connector", "kv_role"} <= value.keys()
    return json_object(str(value)), True


def _peer_connector(config: dict[str, object]) -> dict[str, object]:
    """The connector that moves KV between servers. A MultiConnector may also hold one that reaches a pool."""
    connectors = connectors_in(config)
    if connectors[0] is config:
        return config
    return next((one for one in connectors if "Store" not in str(one.get("kv_connector"))), {})


def _stated(role: RoleView, host: str) -> dict[str, object]:
    written, complete = _written(role, host)
    return _peer_connector(written) if complete else dict(merged(role.kv.options, written))


def connector(role: RoleView, instances: Sequence[PlacedInstance]) -> str | None:
    """The name of the connector that a role moves KV with, if it does."""
    if not role.is_engine or role.kind == "encode":
        return None
    host = role.hosts[0]
    written, complete = _written(role, host)
    if complete:
        return str(_peer_connector(written).get("kv_connector") or "") or None
    if role.kind == "serve" and any(instance.role.kind in ("prefill", "decode") for instance in instances):
        return role.own.kv.connector
    if name := _stated(role, host).get("kv_connector") or role.kv.connector:
        return str(name)
    return None if role.kind == "serve" else role.hardware(host).kv.connector


def port_requests(instance: PlacedInstance, instances: Sequence[PlacedInstance]) -> Iterable[PortRequest]:
    """Each worker listens at the instance's KV port plus its own number."""
    role, name = instance.role, connector(instance.role, instances)
    if name is None:
        return
    blocks: dict[int | None, dict[int, range]] = {}
    for rank in instance.ranks:
        as_written = _written(role, rank.host)[1] and name != _NIXL
        said = role.env(rank.host).get(_NIXL_PORT) if name == _NIXL else _stated(role, rank.host).get("kv_port")
        port = int(str(said)) if re.fullmatch(r"[1-9][0-9]{0,4}", str(said)) else None
        if as_written and not port:
            if name not in _SIZED:
                continue
            port = ports.VLLM_KV
        if not as_written and (port := (role.kv.port or port)):
            port += instance.nth * instance.sizes.chips
        first, end = rank.first_worker, rank.first_worker + (rank.chips or instance.sizes.chips)
        if name == _NIXL:  # it has one port for each DP rank, not for each worker
            first, end = math.ceil(first / instance.sizes.group), math.ceil(end / instance.sizes.group)
        blocks.setdefault(port, {})[rank.number] = range(first, end)
    default = (ports.NIXL if name == _NIXL else ports.KV)[role.kind]
    hosts = len({rank.host for rank in instance.ranks})
    for port, binds in blocks.items():
        yield PortRequest("kv", port, default + instance.port_offset * hosts, binds)


def connect(command: EngineCommand, placement: Placement, instance: PlacedInstance, rank: Rank) -> None:
    """Adds the KV and encoder-cache settings to a vLLM command."""
    role, name = instance.role, connector(instance.role, placement.instances)
    written, complete = _written(role, rank.host)
    if name == _NIXL:
        command.env["VLLM_NIXL_SIDE_CHANNEL_HOST"] = ip_on_host(role.address(rank.host))
        command.forced_env[_NIXL_PORT] = str(placement.ports.of(instance, "kv", rank.number))
    if role.pool:
        pool.join(command, placement, role.pool, role.hardware(rank.host))
    if not complete:
        if name:
            config = _connector_config(placement, instance, rank, name, written)
            command.forced_args[KV_CONFIG] = _with_store(instance, config, role.pool) if role.pool else config
        elif role.pool:
            command.forced_args[KV_CONFIG] = merged(_store_config(instance, role.pool), written)
        elif role.kind == "encode":
            command.forced_args[KV_CONFIG] = None  # what it inherits was written for prefill and decode
    if placement.of_kind("encode"):
        _share_encoder_cache(command, placement, instance, rank)


def _engine_id(instance: PlacedInstance) -> str:
    """Unique, and the same whatever other instances there are: prefill counts 0, 2, 4 and decode 1, 3, 5."""
    role = instance.role
    if role.name == role.kind == "prefill":
        return str(2 * instance.number)
    if role.name == role.kind == "decode":
        return str(2 * instance.number + 1)
    return f"{role.name}-{instance.number}"


def with_new_engine_id(args: dict[str, object]) -> dict[str, object]:
    """Makes the engine id differ from one start to the next.

    A peer remembers the addresses of an engine's memory by its id, and would use them again after a restart.
    """
    value = args.get(KV_CONFIG)
    if isinstance(value, Expanding):
        return args
    config = copy.deepcopy(value) if isinstance(value, dict) else json_object(str(value))
    peer = _peer_connector(config)
    owner = peer if "engine_id" in peer else config  # a MultiConnector's children inherit its id
    if peer.get("kv_connector") not in (*_SIZED, _NIXL) or owner.get("engine_id") is None:
        return args  # without an id, vLLM draws a new one itself
    owner["engine_id"] = Expanding(str(owner["engine_id"]).replace("$", "$$") + f"-${START_ID}")
    return {**args, KV_CONFIG: config}


def _connector_config(
    placement: Placement, instance: PlacedInstance, rank: Rank, name: str, written: dict[str, object]
) -> dict[str, object]:
    role = instance.role
    stated = merged(merged(role.kv.options, {KV_EXTRA: role.kv.extra} if role.kv.extra else {}), written)
    config: dict[str, object] = {
        "kv_connector": name,
        "kv_role": KV_ROLES[role.kind],
        "engine_id": _engine_id(instance),
    }
    if device := role.hardware(rank.host).kv.buffer_device:
        config["kv_buffer_device"] = device
    if name != _NIXL and stated.get("kv_port", "") is not None:
        stated = {key: value for key, value in stated.items() if key != "kv_port"}
        config["kv_port"] = str(placement.ports.of(instance, "kv", rank.number))
    if name in _SIZED and role.kind != "serve":
        config[KV_EXTRA] = {kind: _size_block(placement, instance, kind, stated) for kind in ("prefill", "decode")}
    return dict(without_nulls(merged(config, stated)))


def _size_block(
    placement: Placement, instance: PlacedInstance, kind: str, stated: Mapping[str, object]
) -> dict[str, int] | None:
    peers = (
        [instance] if kind == instance.role.kind else [peer for peer in placement.of_kind(kind) if peer.role.is_engine]
    )
    roles: dict[Sizes, str] = {peer.sizes: peer.role.name for peer in peers}
    if len(roles) > 1 and kind not in as_map(stated.get(KV_EXTRA)):
        evidence = "; ".join(f"{name}: {sizes}" for sizes, name in roles.items())
        problem = f"its connector takes one set of {kind} sizes, and there are {len(roles)}"
        raise instance.role.error(problem, f"Give every {kind} role the same sizes.", evidence=evidence)
    if not peers:
        return None
    sizes = peers[0].sizes
    block = {"dp_size": sizes.dp, "tp_size": sizes.tp}
    if sizes.pp > 1:
        block["pp_size"] = sizes.pp
    return block


def _store_config(instance: PlacedInstance, settings: KvPool) -> dict[str, object]:
    role, hardware = instance.role, instance.role.hardware(instance.head.host)
    if not hardware.kv.store_connector:
        fix = "Remove it, or write the whole kv-transfer-config under args."
        raise role.inventory.error(("kv", "pool"), f"fleet knows no connector to a pool on {hardware.name}", fix=fix)
    # lookup_rpc_port names a local socket, and need only differ between the instances on a host.
    lookup = str(list(KV_ROLES).index(role.kind) + len(KV_ROLES) * instance.port_offset)
    extra = {"backend": settings.backend, "lookup_rpc_port": lookup, **settings.extra}
    return {"kv_connector": hardware.kv.store_connector, "kv_role": KV_ROLES[role.kind], KV_EXTRA: extra}


def _with_store(instance: PlacedInstance, peer: dict[str, object], settings: KvPool) -> dict[str, object]:
    """A MultiConnector of the two. The engine's id moves up to it."""
    engine_id = peer.pop("engine_id", None)
    return {
        "kv_connector": "MultiConnector",
        "kv_role": KV_ROLES[instance.role.kind],
        "engine_id": engine_id,
        KV_EXTRA: {"connectors": [peer, _store_config(instance, settings)]},
    }


def _share_encoder_cache(command: EngineCommand, placement: Placement, instance: PlacedInstance, rank: Rank) -> None:
    role = instance.role
    written = role.args(rank.host).get(_EC_CONFIG, {})
    if not isinstance(written, dict):
        return
    if role.kind == "decode":
        command.forced_args[_EC_CONFIG] = written if "ec_role" in written else None
        return
    name = written.get("ec_connector") or "ECExampleConnector"
    config = {"ec_connector": name, "ec_role": "ec_producer" if role.kind == "encode" else "ec_consumer"}
    sharers = placement.of_kind("encode", "prefill", "serve")
    # All these roles use one folder, so the user may name it on any of them.
    said = [other.role.args(other.head.host).get(_EC_CONFIG) for other in (instance, *sharers)]
    folders = [as_map(as_map(one).get(_EC_EXTRA)).get("shared_storage_path") for one in said]
    folder = next(filter(None, folders), None)
    if not folder and name == "ECExampleConnector":
        if len(hosts := dict.fromkeys(one.host for other in sharers for one in other.ranks)) > 1:
            fix = f"Under args, add {_EC_CONFIG}: {{ec_connector_extra_config: {{shared_storage_path: /mnt/share/ec}}}}"
            raise role.error(f"the encoder cache needs a folder that {' and '.join(hosts)} share", fix)
        folder = f"/var/tmp/fleet-encoder-cache-{role.inventory.name}"
    command.args[_EC_CONFIG] = {**config, _EC_EXTRA: {"shared_storage_path": folder} if folder else None}
    command.mounts = (str(folder),) if str(folder).startswith("/") else ()
