"""The public functions that need no host, and so work on any system."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.errors import BadInput
from fleet.inventory import Inventory, inventory_from_data, json_schema, load_inventory
from fleet.text import as_words

if TYPE_CHECKING:
    from fleet.deployment.render import Rendered

InventorySource = str | Path | Mapping[str, object]


def read_inventory(source: InventorySource, overrides: str | Iterable[str], name: str | None = None) -> Inventory:
    settings = list(as_words(overrides))
    if name:
        settings.append(f"name={json.dumps(name)}")
    if not isinstance(source, Mapping):
        return load_inventory(Path(source), settings)
    if not (name or source.get("name")):  # a default would make two scripts replace each other's deployments
        raise BadInput("an inventory that is a dict needs a name", fix="Add the key 'name'.")
    return inventory_from_data(source, "inventory", settings)


def which_text(which: str | Path | None) -> str | None:
    """What a caller passed in place of -i."""
    if isinstance(which, Mapping):
        raise BadInput(
            "only `load` and `render` take an inventory as a dict", fix="Use fleet.load(...) and its methods."
        )
    return None if which is None else str(which)


def render(path: InventorySource, *, set: Iterable[str] = ()) -> Rendered:
    """The launch scripts of an inventory, which is a file or a dict."""
    from fleet.deployment.render import render

    return render(read_inventory(path, set))


def schema() -> dict[str, object]:
    """A JSON Schema of the inventory."""
    return json_schema()
