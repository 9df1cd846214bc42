"""fleet show: the inventory as launched."""

from __future__ import annotations

import fleet
from fleet.cli.common import Json, Name, Which, print_json, warn
from fleet.text import plain


def command(which: Which = None, name: Name = None, as_json: Json = False) -> None:
    """Print the inventory as it was launched, from the hosts."""
    with fleet.find(which, name=name, on_event=warn) as deployment:
        text = deployment.show()
    if as_json:
        print_json({"name": deployment.name, "inventory": text})
    else:
        print(plain(text), end="")
