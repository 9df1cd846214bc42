"""`{{ host.address }}` and the other references. They are looked up, never evaluated."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from fleet.errors import suggest
from fleet.inventory import Raw
from fleet.inventory.document import KeyPath
from fleet.plan.instances import PlacedInstance, Rank
from fleet.plan.model import Expanding
from fleet.plan.placement import Placement

_REFERENCE = re.compile(r"\{\{([^{}]*)\}\}")


class References:
    """What references mean to one process."""

    def __init__(self, placement: Placement, instance: PlacedInstance, rank: Rank, files: Iterable[str]) -> None:
        self.inventory = instance.role.inventory
        self.known: dict[str, str | int | None] = {"host.address": instance.role.address(rank.host)}
        self.known |= {f"files.{name}": Expanding(f"$FLEET_FILES/{name}") for name in files}
        for first in placement.first_of_each_role:
            self.known[f"roles.{first.role.name}.address"] = first.head_address
            port = placement.ports.of(first, "http") or placement.ports.of(first, "pool")
            self.known[f"roles.{first.role.name}.port"] = port
        if port := placement.ports.of(instance, "http", rank.number):
            self.known[f"roles.{instance.role.name}.port"] = port

    def in_env(self, value: str | None, path: KeyPath) -> str | None:
        if value is None or isinstance(value, Raw):
            return value
        return _REFERENCE.sub(lambda found: str(self._look_up(found[1], path)), value)

    def in_data(self, value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return {key: self.in_data(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.in_data(item, path) for item in value]
        if not isinstance(value, str) or isinstance(value, Raw | Expanding):
            return value
        if whole := _REFERENCE.fullmatch(value):
            return self._look_up(whole[1], path)  # so that a port is a number in JSON
        if any(name.strip().startswith("files.") for name in _REFERENCE.findall(value)):
            return Expanding(self.in_env(value.replace("$", "$$"), path))
        return self.in_env(value, path)

    def _look_up(self, name: str, path: KeyPath) -> str | int:
        name = name.strip()
        if name not in self.known:
            fix = f"{suggest(name, self.known)} If the braces are meant as text, put !raw before the value."
            raise self.inventory.error(path, f"{{{{ {name:.80} }}}} refers to nothing", fix=fix)
        if (value := self.known[name]) is None:
            raise self.inventory.error(path, f"{{{{ {name} }}}}: that role has no port", fix="Give it one.")
        return value
