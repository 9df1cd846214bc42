"""How vLLM's servers hand each other KV and encoder caches."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from fleet.inventory.values import merged, without_nulls
from fleet.plan import ports
from fleet.plan.engines import pool
from fleet.plan.engines.base import Launch, Site, is_ip
from fleet.plan.model import START_ID, Expanding, Sizes
from fleet.plan.ports import Wish
from fleet.plan.roles import RoleView
from fleet.plan.topology import Rank, Unit

DEFAULT = "MooncakeConnectorV1"
LAYERWISE = "MooncakeLayerwiseConnector"
_NIXL, _STORE = "NixlConnector", "AscendStoreConnector"
_SIZED = (DEFAULT, LAYERWISE, "MooncakeHybridConnector", "LLMDataDistCMgrConnector")
_KV, _EC, _EXTRA = "kv-transfer-config", "ec-transfer-config", "kv_connector_extra_config"
_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer", "serve": "kv_both"}
_NIXL_PORT = "VLLM_NIXL_SIDE_CHANNEL_PORT"


def _written(role: RoleView, host: str) -> tuple[dict[str, Any], bool]:
    """What args say of the KV config, and whether that is the whole of it, to be passed as it stands."""
    args = role.args(host)
    value = args.get(_KV, {})
    if isinstance(value, dict):
        return value, {"kv_connector", "kv_role"} <= value.keys()
    return _parsed(value), True


def _parsed(text: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _mover(config: dict[str, Any]) -> dict[str, Any]:
    """The connector that moves KV between servers: the config itself, or that child of a MultiConnector."""
    extra = config.get(_EXTRA)
    children = extra.get("connectors") if isinstance(extra, dict) else None
    if not isinstance(children, list):
        return config
    return next((one for one in children if isinstance(one, dict) and "Store" not in str(one.get("kv_connector"))), {})


def _stated(role: RoleView, host: str) -> dict[str, Any]:
    written, whole = _written(role, host)
    return _mover(written) if whole else dict(merged(role.kv.options, written))


def connector(role: RoleView, units: Sequence[Unit]) -> str | None:
    """The name of the connector that a role moves KV with, if it does."""
    if role.program != "vllm" or role.kind == "encode":
        return None
    written, whole = _written(role, role.hosts[0])
    if whole:
        return str(_mover(written).get("kv_connector") or "") or None
    if role.kind == "serve" and any(unit.role.kind in ("prefill", "decode") for unit in units):
        return role.own.kv.connector
    name = _stated(role, role.hosts[0]).get("kv_connector") or role.kv.connector
    return str(name) if name else None if role.kind == "serve" else DEFAULT


def wishes(unit: Unit, units: Sequence[Unit]) -> Iterable[Wish]:
    """Each worker listens at the instance's KV port plus its own number."""
    role, name = unit.role, connector(unit.role, units)
    if name is None:
        return
    blocks: dict[int | None, dict[int, range]] = {}
    for rank in unit.ranks:
        whole = _written(role, rank.host)[1] and name != _NIXL
        said = role.env(rank.host).get(_NIXL_PORT) if name == _NIXL else _stated(role, rank.host).get("kv_port")
        port = int(str(said)) if re.fullmatch(r"[1-9][0-9]{0,4}", str(said)) else None
        if whole and not port:
            if name not in _SIZED:
                continue
            port = 14579  # vLLM's default
        if not whole and (port := (role.kv.port or port)):
            port += unit.nth * unit.sizes.chips
        first, end = rank.first_worker, rank.first_worker + (rank.chips or unit.sizes.chips)
        if name == _NIXL:  # one port for each DP rank
            first, end = -(-first // unit.sizes.group), -(-end // unit.sizes.group)
        blocks.setdefault(port, {})[rank.number] = range(first, end)
    default = (ports.NIXL if name == _NIXL else ports.KV)[role.kind]
    hosts = len({rank.host for rank in unit.ranks})
    for port, binds in blocks.items():
        yield Wish("kv", port, default + unit.seat * hosts, binds)


def connect(launch: Launch, site: Site, unit: Unit, rank: Rank) -> None:
    """Adds the KV and encoder-cache settings to a vLLM launch."""
    role, name = unit.role, connector(unit.role, site.units)
    written, whole = _written(role, rank.host)
    if name == _NIXL:
        address = role.address(rank.host)
        launch.env["VLLM_NIXL_SIDE_CHANNEL_HOST"] = address if is_ip(address) else "$FLEET_ADDRESS"
        launch.settled_env[_NIXL_PORT] = str(site.ports.of(unit, "kv", rank.number))
    if role.pool:
        pool.join(launch, site, role.pool)
    if not whole and (name or role.pool):
        config = _connector_config(site, unit, rank, name, written) if name else None
        if role.pool:
            config = _with_store(unit, config, role.pool.backend, role.pool.extra)
        launch.settled[_KV] = config if name else merged(config, written)
    elif not whole and role.kind == "encode":
        launch.settled[_KV] = None  # a part written for prefill and decode
    if site.of_kind("encode"):
        _share_encoder_cache(launch, site, unit, rank)


def _engine_id(unit: Unit) -> str:
    """Unique, and the same whatever other instances there are: prefill counts 0, 2, 4 and decode 1, 3, 5."""
    role = unit.role
    if role.name == role.kind != "serve":
        return str(2 * unit.number + (role.kind == "decode"))
    return f"{role.name}-{unit.number}"


def with_new_engine_id(args: dict[str, Any]) -> dict[str, Any]:
    """Makes the engine id differ from one start to the next.

    A peer remembers the addresses of an engine's memory by its id, and would use them again after a restart.
    """
    value = args.get(_KV)
    if isinstance(value, Expanding):
        return args
    config = copy.deepcopy(value) if isinstance(value, dict) else _parsed(value)
    mover = _mover(config)
    owner = mover if "engine_id" in mover else config  # a MultiConnector's children inherit its id
    if mover.get("kv_connector") not in (*_SIZED, _NIXL) or owner.get("engine_id") is None:
        return args  # without an id, vLLM draws a new one itself
    owner["engine_id"] = Expanding(str(owner["engine_id"]).replace("$", "$$") + f"-${START_ID}")
    return {**args, _KV: config}


def _connector_config(site: Site, unit: Unit, rank: Rank, name: str, written: dict[str, Any]) -> dict[str, Any]:
    role = unit.role
    stated = merged(merged(role.kv.options, {_EXTRA: role.kv.extra} if role.kv.extra else {}), written)
    config: dict[str, Any] = {"kv_connector": name, "kv_role": _KV_ROLES[role.kind], "engine_id": _engine_id(unit)}
    if role.hardware(rank.host).vendor == "cpu":
        config["kv_buffer_device"] = "cpu"
    if name != _NIXL and stated.get("kv_port", "") is not None:
        stated = {key: value for key, value in stated.items() if key != "kv_port"}
        config["kv_port"] = str(site.ports.of(unit, "kv", rank.number))
    if name in _SIZED and role.kind != "serve":
        config[_EXTRA] = {kind: _size_block(site, unit, kind, stated) for kind in ("prefill", "decode")}
    return dict(without_nulls(merged(config, stated)))


def _size_block(site: Site, unit: Unit, kind: str, stated: dict[str, Any]) -> dict[str, int] | None:
    peers = [unit] if kind == unit.role.kind else [peer for peer in site.of_kind(kind) if peer.role.is_engine]
    roles: dict[Sizes, str] = {peer.sizes: peer.role.name for peer in peers}
    if len(roles) > 1 and not (isinstance(stated.get(_EXTRA), dict) and kind in stated[_EXTRA]):
        evidence = "; ".join(f"{name}: {sizes}" for sizes, name in roles.items())
        problem = f"its connector takes one set of {kind} sizes, and there are {len(roles)}"
        raise unit.role.error(problem, f"Give every {kind} role the same sizes.", evidence=evidence)
    for sizes in roles:
        return {"dp_size": sizes.dp, "tp_size": sizes.tp, **({"pp_size": sizes.pp} if sizes.pp > 1 else {})}
    return None


def _with_store(unit: Unit, mover: dict[str, Any] | None, backend: str, extra: dict[str, Any]) -> dict[str, Any]:
    side = _KV_ROLES[unit.role.kind]
    # lookup_rpc_port names a local socket, and need only differ between the instances on a host.
    lookup = str(list(_KV_ROLES).index(unit.role.kind) + len(_KV_ROLES) * unit.seat)
    store = {"kv_connector": _STORE, "kv_role": side, _EXTRA: {"backend": backend, "lookup_rpc_port": lookup, **extra}}
    if mover is None:
        return store
    identity = {"engine_id": mover.pop("engine_id", None)}
    return {"kv_connector": "MultiConnector", "kv_role": side, **identity, _EXTRA: {"connectors": [mover, store]}}


def _share_encoder_cache(launch: Launch, site: Site, unit: Unit, rank: Rank) -> None:
    role = unit.role
    written = role.args(rank.host).get(_EC, {})
    if not isinstance(written, dict):
        return
    if role.kind == "decode":
        launch.settled[_EC] = written if "ec_role" in written else None
        return
    name = written.get("ec_connector") or "ECExampleConnector"
    config = {"ec_connector": name, "ec_role": "ec_producer" if role.kind == "encode" else "ec_consumer"}
    sharers = site.of_kind("encode", "prefill", "serve")
    # The folder is one for all, so it may be written on any of them.
    said = [other.role.args(other.head.host).get(_EC) for other in (unit, *sharers)]
    extras = [one.get("ec_connector_extra_config") for one in said if isinstance(one, dict)]
    folder = next(filter(None, (one.get("shared_storage_path") for one in extras if isinstance(one, dict))), None)
    if not folder and name == "ECExampleConnector":
        if len(hosts := dict.fromkeys(one.host for other in sharers for one in other.ranks)) > 1:
            fix = f"Under args, add {_EC}: {{ec_connector_extra_config: {{shared_storage_path: /mnt/share/ec}}}}"
            raise role.error(f"the encoder cache needs a folder that {' and '.join(hosts)} share", fix)
        folder = f"/var/tmp/fleet-encoder-cache-{role.inventory.name}"
    launch.args[_EC] = {**config, "ec_connector_extra_config": {"shared_storage_path": folder} if folder else None}
    launch.mounts = (str(folder),) if str(folder).startswith("/") else ()
