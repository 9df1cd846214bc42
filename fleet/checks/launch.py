"""An engine's command line, read as the engine will read it: checks judge what runs, whoever wrote it."""

from __future__ import annotations

import json
import re
from functools import cached_property
from typing import Any

from fleet.inventory.schema import SAME_AS
from fleet.plan.model import Plan, Process

_ALIASES = {
    **{flag: flags[0] for flags in SAME_AS.values() for flag in flags[1:]},
    "dpl": "data-parallel-size-local",
    "q": "quantization",
    "context-length": "max-model-len",
    "mem-fraction-static": "gpu-memory-utilization",
}
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}


def number(value: Any, default: float = 0) -> float:
    """A number as engines take it, 32k included. The engine's own parser reports what is not one."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)([kmgKMG]?)", str(value))
    return float(match[1]) * _UNITS[match[2]] if match else default


def as_map(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class Launch:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.role = process.role
        self.vllm = process.engine == "vllm"
        self.vllm_ascend = self.vllm and process.hardware.startswith("ascend")
        self.flags: dict[str, str] = {}
        name = None
        for word in process.argv:
            if flag := re.fullmatch(r"--?([a-z][\w.-]*)(?:=(.*))?", word, re.DOTALL):
                name = flag[1].replace("_", "-")
                name = _ALIASES.get(name, name)
                self.flags[name] = flag[2] or ""
            elif name:
                self.flags[name], name = word, None
        self.tp, self.dp, self.pp, self.pcp = (
            max(self.count(f"{kind}-parallel-size"), 1) for kind in ("tensor", "data", "pipeline", "prefill-context")
        )

    def count(self, flag: str) -> int:
        return int(number(self.flags.get(flag)))

    def json(self, flag: str) -> dict[str, Any]:
        try:
            return as_map(json.loads(self.flags.get(flag, "{}")))
        except ValueError:
            return {}

    @property
    def memory_share(self) -> float:
        return number(self.flags.get("gpu-memory-utilization"), 0.9)

    @cached_property
    def connectors(self) -> list[dict[str, Any]]:
        """The KV connector's settings, and after them those of a MultiConnector's children."""
        top = self.json("kv-transfer-config")
        children = as_map(top.get("kv_connector_extra_config")).get("connectors")
        return [each for each in [top, *(children if isinstance(children, list) else [])] if as_map(each)]

    @property
    def mooncake(self) -> dict[str, Any]:
        """The settings of vllm-ascend's prefill-to-decode connector, if it is in use."""
        names = ("MooncakeConnectorV1", "MooncakeLayerwiseConnector", "MooncakeHybridConnector")
        return next((each for each in self.connectors if each.get("kv_connector") in names), {})


def launches(plan: Plan) -> list[Launch]:
    return [Launch(process) for process in plan.processes if process.engine in ("vllm", "sglang")]
