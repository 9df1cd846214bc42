"""The programs that a role can run. Each engine has one file here, and one line in inventory/registry.py."""

from __future__ import annotations

from collections.abc import Sequence

from fleet.inventory import registry
from fleet.plan.command_line import CommandLine
from fleet.plan.descriptions import Descriptions
from fleet.plan.engines.base import Engine, Program
from fleet.plan.engines.command import OwnCommand
from fleet.plan.engines.pool import PoolMaster
from fleet.plan.engines.proxies import Proxy
from fleet.plan.instances import PlacedInstance
from fleet.plan.model import BACK_ENDS, Process

ENGINES: Descriptions[Engine] = Descriptions(registry.ENGINES)


def engine_of(process: Process) -> Engine | None:
    """None for a proxy, a pool's master and a role's own command."""
    return ENGINES.get(process.engine)


def proxy_named(name: str) -> Proxy | None:
    """None if no engine lets that proxy stand behind a gateway."""
    return next((proxy for engine in ENGINES.values() for proxy in engine.proxies() if proxy.name == name), None)


def command_line_of(process: Process) -> CommandLine:
    engine = engine_of(process)
    return CommandLine.parse(process.argv, engine.flags.aliases if engine else None)


def program_of(instance: PlacedInstance, instances: Sequence[PlacedInstance]) -> Program:
    role = instance.role
    engine = ENGINES[role.inventory.engine]
    if role.program == "command":
        return OwnCommand(engine)
    if role.program == "pool":
        return PoolMaster()
    if role.program == "engine":
        return engine
    kinds = {other.role.kind for other in instances if other.role.kind in BACK_ENDS}
    if kinds - {"encode"} not in ({"prefill", "decode"}, {"serve"}):
        found = " and ".join(sorted(kinds)) or "nothing"
        raise role.error(f"has {found} behind it", "A proxy needs both prefill and decode, or else serve.")
    return engine.proxy_for(instance, instances)
