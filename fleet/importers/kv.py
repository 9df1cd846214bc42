"""A server's --kv-transfer-config, split into what a person states and what fleet derives."""

from __future__ import annotations

from typing import Any

from fleet.importers.servers import Server

FLAG = "kv-transfer-config"
EXTRA = "kv_connector_extra_config"
_DERIVED = ("kv_connector", "kv_role", "kv_port", "engine_id", EXTRA)


def connectors(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The children of a MultiConnector, or the connector itself."""
    listed = _extra(config).get("connectors")
    return listed if isinstance(listed, list) and listed and all(isinstance(c, dict) for c in listed) else [config]


def _extra(config: dict[str, Any]) -> dict[str, Any]:
    return config[EXTRA] if isinstance(config.get(EXTRA), dict) else {}


def is_derivable(server: Server, pool: dict[str, Any] | None) -> bool:
    config = server.json(FLAG)
    named = isinstance(config.get("kv_connector"), str)
    return server.kind in ("prefill", "decode") and named and len(connectors(config)) == (2 if pool else 1)


def stated(server: Server, kinds: set[str], pool: dict[str, Any] | None) -> dict[str, Any]:
    """The `kv` keys of its role. A size block is derived only from a role that is there."""
    first, *stores = connectors(server.json(FLAG))
    keys = {
        "connector": first.get("kv_connector"),
        "options": {key: value for key, value in first.items() if key not in _DERIVED},
        "extra": {key: value for key, value in _extra(first).items() if key not in kinds},
    }
    if pool and stores:
        extra = {key: value for key, value in _extra(stores[0]).items() if key not in ("backend", "lookup_rpc_port")}
        keys["pool"] = {key: value for key, value in {**pool, "extra": extra}.items() if value}
    return {key: value for key, value in keys.items() if value}


def without(value: Any, *keys: str) -> Any:
    """JSON without these keys at any depth. A port is the same as text and as a number."""
    if isinstance(value, dict):
        return {k: str(v) if k == "kv_port" else without(v, *keys) for k, v in value.items() if k not in keys}
    return [without(item, *keys) for item in value] if isinstance(value, list) else value


def patch(got: dict[str, Any], want: dict[str, Any]) -> dict[str, Any]:
    """What to lay over one map to get another."""
    changes: dict[str, Any] = {key: None for key in got if key not in want}
    for key, value in want.items():
        if got.get(key) != value:
            both = isinstance(value, dict) and isinstance(got.get(key), dict)
            changes[key] = patch(got[key], value) if both else value
    return changes
