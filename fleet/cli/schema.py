"""fleet schema: the inventory's JSON Schema."""

from __future__ import annotations

import fleet
from fleet.cli.common import print_json


def command() -> None:
    """Print a JSON Schema of the inventory, for editors."""
    print_json(fleet.schema())
