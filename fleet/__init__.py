"""fleet takes bare NPU hosts to an answering LLM service over SSH.

The names below are the public API (docs/python-api.md). They load on first use, to keep the command quick.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from fleet.errors import needing_unix

if TYPE_CHECKING:
    from fleet.api import find, load
    from fleet.checks import Finding
    from fleet.deployment.deployment import Deployment
    from fleet.deployment.results import Down, LogLine, ProcessStatus, Status, Up
    from fleet.diagnose import Cause, Diagnosis
    from fleet.errors import BadInput, Failed, FleetError, Refused, Unreachable
    from fleet.events import Event
    from fleet.lifecycle.changes import Change
    from fleet.playbook.runner import Recap

_HOMES = {
    "api": "find load",
    "checks": "Finding",
    "deployment.deployment": "Deployment",
    "deployment.results": "Down LogLine ProcessStatus Status Up",
    "diagnose": "Cause Diagnosis",
    "errors": "BadInput Failed FleetError Refused Unreachable",
    "events": "Event",
    "playbook.runner": "Recap",
    "lifecycle.changes": "Change",
}

__all__ = [
    "BadInput", "Cause", "Change", "Deployment", "Diagnosis", "Down", "Event", "Failed", "Finding", "FleetError",
    "LogLine", "ProcessStatus", "Recap", "Refused", "Status", "Unreachable", "Up", "find", "load",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            with needing_unix():
                return getattr(importlib.import_module(f"fleet.{module}"), name)
    raise AttributeError(f"module 'fleet' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
