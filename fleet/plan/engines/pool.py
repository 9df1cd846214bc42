"""The master of a KV pool, and the settings that point an engine at it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fleet.inventory import KvPool
from fleet.inventory.values import as_text, without_nulls
from fleet.plan import ports
from fleet.plan.engines.base import Launch, Site, joined
from fleet.plan.model import Gate
from fleet.plan.ports import Wish
from fleet.plan.topology import Rank, Unit


def _settings(unit: Unit) -> KvPool:
    assert unit.role.own.kv.pool is not None
    return unit.role.own.kv.pool


def wishes(unit: Unit, units: Sequence[Unit]) -> Iterable[Wish]:
    pool = _settings(unit)
    metrics = pool.master.get("metrics_port")
    yield Wish("pool", pool.port, ports.POOL[pool.backend], {0: [0]})
    yield Wish("metrics", metrics if isinstance(metrics, int) else None, ports.POOL_METRICS, {0: [0]})
    if pool.backend == "memcache":
        yield Wish("config-store", None, ports.POOL_CONFIG_STORE, {0: [0]})


def master_at(site: Site, use: str = "pool") -> str:
    master = next(unit for unit in site.units if unit.role.program == "pool")
    return joined(master.role.address(master.head.host), site.ports.of(master, use))


def launch(site: Site, unit: Unit, rank: Rank) -> Launch:
    pool, port = _settings(unit), site.ports.of(unit, "pool")
    if pool.backend == "mooncake":
        args = {"port": port, "metrics_port": site.ports.of(unit, "metrics"), **pool.master}
        # gflags reads a boolean only as --flag=value, and takes every other flag that way too.
        flags = [f"--{name}={as_text(value)}" for name, value in without_nulls(args).items()]
        return Launch("mooncake-master", ["mooncake_master", "--port", str(port), *flags[1:]], Gate("tcp", port))
    settings = {
        "ock.mmc.meta_service_url": f"tcp://{master_at(site)}",
        "ock.mmc.meta_service.config_store_url": f"tcp://{master_at(site, 'config-store')}",
        "ock.mmc.meta_service.metrics_url": f"http://{master_at(site, 'metrics')}",
        **pool.master,
    }
    return Launch(
        "memcache-meta",
        ["python", "-c", "from memcache_hybrid import MetaService; MetaService.main()"],
        Gate("tcp", port),
        env={"MMC_META_CONFIG_PATH": "$FLEET_FILES/mmc-meta.conf"},
        files={"mmc-meta.conf": _conf(settings)},
    )


def join(engine: Launch, site: Site, pool: KvPool) -> None:
    """Points a vLLM launch at the pool."""
    engine.env["PYTHONHASHSEED"] = "0"  # block hashes must agree between servers
    if pool.backend == "mooncake":
        config = {"metadata_server": "P2PHANDSHAKE", "protocol": "ascend", "device_name": ""}
        config |= {"master_server_address": master_at(site), "global_segment_size": "1GB"}
        engine.env["MOONCAKE_CONFIG_PATH"] = "$FLEET_FILES/mooncake.json"
        engine.files["mooncake.json"] = without_nulls({**config, **pool.config})
        return
    settings = {
        "ock.mmc.meta_service_url": f"tcp://{master_at(site)}",
        "ock.mmc.local_service.config_store_url": f"tcp://{master_at(site, 'config-store')}",
        **pool.config,
    }
    engine.env["MMC_LOCAL_CONFIG_PATH"] = "$FLEET_FILES/mmc-local.conf"
    engine.files["mmc-local.conf"] = _conf(settings)


def _conf(settings: dict[str, Any]) -> str:
    return "".join(f"{key} = {as_text(value)}\n" for key, value in without_nulls(settings).items())
