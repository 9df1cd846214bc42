"""fleet schema: the inventory's JSON Schema."""

from __future__ import annotations

from fleet.cli.common import print_json


def command() -> None:
    """Print a JSON Schema of the inventory, for editors."""
    from fleet.inventory import json_schema

    print_json(json_schema())
