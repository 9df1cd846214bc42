"""The kinds of hardware. Each vendor has one file here, and a line for each model in inventory/registry.py."""

from fleet.inventory import registry
from fleet.plan.descriptions import Descriptions
from fleet.plan.hardware.base import Hardware

HARDWARE: Descriptions[Hardware] = Descriptions(registry.HARDWARE)

__all__ = ["HARDWARE", "Hardware"]
