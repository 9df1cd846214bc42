"""A session with simulated hosts."""

from __future__ import annotations

from pathlib import Path

from fleet import records
from fleet.deployment.session import Session
from fleet.events import Listener
from fleet.inventory import Inventory
from fleet.ssh import Pool

SUFFIX = "@sim"  # of the local record's name, so that it is never taken for the real deployment's


class SimulatedSession(Session):
    """The same verbs on the rewritten inventory, with the simulator's SSH server started on demand."""

    is_simulated = True

    def __init__(self, name: str, inventory: Inventory | None, path: Path | None) -> None:
        super().__init__(name, None, path, name + SUFFIX)
        self._written = inventory

    @property
    def written(self) -> Inventory | None:
        return self._written

    def _replace_inventory(self, inventory: Inventory | None) -> None:
        self._written = inventory

    def inventory(self, emit: Listener) -> Inventory:
        from fleet import sim

        return sim.simulate(self._written, emit) if self._written else super().inventory(emit)

    def pool(self) -> Pool:
        from fleet import sim

        sim.wake(self.name)
        self._pool = self._pool or sim.SimulatedPool(self.name)
        return super().pool()

    def close(self) -> None:
        from fleet import sim

        super().close()
        record = records.read_local(self.local_key)
        if record is None or record["down"]:
            sim.retire(self.name)
