"""The accelerators, one file a vendor."""

from fleet.plan.hardware import ascend, cpu, vastai
from fleet.plan.hardware.base import Hardware

HARDWARE: dict[str, Hardware] = {model.name: model for vendor in (ascend, vastai, cpu) for model in vendor.MODELS}

__all__ = ["HARDWARE", "Hardware"]
