"""An engine's process, with its command line read as the engine will read it, whoever wrote the flags."""

from __future__ import annotations

from fleet.plan.engines import ENGINES, command_line_of, engine_of
from fleet.plan.engines.transfer import mooncake_settings
from fleet.plan.hardware import HARDWARE
from fleet.plan.model import Plan, Process


class EngineProcess:
    def __init__(self, process: Process) -> None:
        self.process, self.role, self.sizes = process, process.role, process.sizes
        self.engine, self.hardware = ENGINES[process.engine], HARDWARE[process.hardware]
        self.plugin = self.hardware.plugins.get(self.engine.name)
        self.line = command_line_of(process)
        self.flags = self.line.flags

    def count(self, flag: str) -> int:
        """A flag's value as a whole number, or 0 without one."""
        return int(self.line.number(flag))

    @property
    def memory_share(self) -> float:
        return self.line.number(self.engine.flags.memory_share, self.engine.memory.default_share)

    @property
    def uses_vllm_ascend(self) -> bool:
        """Whether the rules about vllm-ascend's releases, connectors and quantization apply."""
        return self.plugin is not None and self.plugin.module == "vllm_ascend"

    @property
    def mooncake(self) -> dict[str, object]:
        return mooncake_settings(self.line)


def engine_processes(plan: Plan) -> list[EngineProcess]:
    return [EngineProcess(process) for process in plan.processes if engine_of(process)]
