"""The master of a KV pool, and the settings that point an engine at it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from fleet.inventory import KvPool
from fleet.inventory.values import as_text, without_nulls
from fleet.plan import ports
from fleet.plan.addresses import joined
from fleet.plan.engines.base import EngineCommand, Program
from fleet.plan.hardware import Hardware
from fleet.plan.instances import PlacedInstance, Rank
from fleet.plan.model import Gate
from fleet.plan.placement import Placement
from fleet.plan.ports import PortRequest


class PoolMaster(Program):
    def port_requests(self, instance: PlacedInstance, instances: Sequence[PlacedInstance]) -> Iterable[PortRequest]:
        pool = _settings(instance)
        metrics = pool.master.get("metrics_port")
        yield PortRequest("pool", pool.port, ports.POOL[pool.backend])
        yield PortRequest("metrics", metrics if isinstance(metrics, int) else None, ports.POOL_METRICS)
        if pool.backend == "memcache":
            yield PortRequest("config-store", None, ports.POOL_CONFIG_STORE)

    def command(self, placement: Placement, instance: PlacedInstance, rank: Rank) -> EngineCommand:
        pool, port = _settings(instance), placement.ports.of(instance, "pool")
        if pool.backend == "mooncake":
            args = without_nulls({"metrics_port": placement.ports.of(instance, "metrics"), **pool.master})
            # gflags reads a boolean only as --flag=value, and takes every other flag that way too.
            flags = [f"--{name}={as_text(value)}" for name, value in args.items() if name != "port"]
            return EngineCommand("mooncake-master", ["mooncake_master", "--port", str(port), *flags], Gate("tcp", port))
        settings = {
            "ock.mmc.meta_service_url": f"tcp://{master_at(placement)}",
            "ock.mmc.meta_service.config_store_url": f"tcp://{master_at(placement, 'config-store')}",
            "ock.mmc.meta_service.metrics_url": f"http://{master_at(placement, 'metrics')}",
            **pool.master,
        }
        return EngineCommand(
            "memcache-meta",
            ["python", "-c", "from memcache_hybrid import MetaService; MetaService.main()"],
            Gate("tcp", port),
            env={"MMC_META_CONFIG_PATH": "$FLEET_FILES/mmc-meta.conf"},
            files={"mmc-meta.conf": _conf(settings)},
        )


def _settings(master: PlacedInstance) -> KvPool:
    assert master.role.own.kv.pool is not None
    return master.role.own.kv.pool


def master_at(placement: Placement, use: str = "pool") -> str:
    master = next(instance for instance in placement.instances if instance.role.program == "pool")
    return joined(master.head_address, placement.ports.of(master, use))


def join(command: EngineCommand, placement: Placement, pool: KvPool, hardware: Hardware) -> None:
    """Points an engine at the pool, through the settings file of the pool's client library."""
    command.env["PYTHONHASHSEED"] = "0"  # block hashes must agree between servers
    if pool.backend == "mooncake":
        config = {
            "metadata_server": "P2PHANDSHAKE",
            "protocol": hardware.kv.mooncake_protocol,
            "device_name": "",
            "master_server_address": master_at(placement),
            "global_segment_size": "1GB",
        }
        command.env["MOONCAKE_CONFIG_PATH"] = "$FLEET_FILES/mooncake.json"
        command.files["mooncake.json"] = without_nulls({**config, **pool.config})
        return
    settings = {
        "ock.mmc.meta_service_url": f"tcp://{master_at(placement)}",
        "ock.mmc.local_service.config_store_url": f"tcp://{master_at(placement, 'config-store')}",
        **pool.config,
    }
    command.env["MMC_LOCAL_CONFIG_PATH"] = "$FLEET_FILES/mmc-local.conf"
    command.files["mmc-local.conf"] = _conf(settings)


def _conf(settings: Mapping[str, object]) -> str:
    return "".join(f"{key} = {as_text(value)}\n" for key, value in without_nulls(settings).items())
