"""Turn an inventory into one whose hosts are simulated, and make those hosts."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

from fleet.errors import BadInput, Failed
from fleet.events import Event, Listener, ignore
from fleet.inventory import Inventory
from fleet.plan import make_plan
from fleet.plan.model import Process
from fleet.sim import premises
from fleet.sim.furnish import furnish, furnish_model, write_files
from fleet.sim.rewrite import rewrite

NO_SUDO = "#!/bin/sh\necho 'sudo: simulated hosts have no other user to become' >&2\nexit 1\n"


def simulate(inventory: Inventory, emit: Listener = ignore) -> Inventory:
    """The same inventory gives the same result each time, so a second `up` changes nothing."""
    if sys.platform != "linux":
        raise BadInput(f"--sim needs Linux, and this is {sys.platform}", fix="Run it in a Linux VM or container.")
    # Planning the original first refuses what a real `up` would, even in the keys that are about to go.
    processes = make_plan(inventory).processes if inventory.role_names else []
    folder = premises.folder_of(inventory.name)
    try:
        with premises.locked(folder):
            ssh, addresses = premises.settle(folder, [host.address for host in inventory.hosts.values()])
            for name, host in inventory.hosts.items():
                root, hardware = folder / "hosts" / name, host.hardware or inventory.hardware or "cpu"
                _make_host(root, hardware, addresses[host.address], [p for p in processes if p.host == name])
    except OSError as error:
        fix = "Set FLEET_HOME to a folder that you can write."
        raise Failed(f"cannot make simulated hosts in {folder}", evidence=str(error), fix=fix) from None
    simulated, notes = rewrite(inventory, processes, ssh, addresses, os.environ)
    emit(Event("note", text=f"simulated: hosts are folders in {folder}, and engines are stand-ins"))
    for note in notes:
        emit(Event("note", text=note))
    return simulated


def _make_host(root: Path, hardware: str, address: str, processes: list[Process]) -> None:
    furnish(root, hardware, number=int(address.rpartition(".")[2]), address=address)
    write_files(root, {"usr/local/bin/sudo": NO_SUDO})
    for name in ("home", "tmp", "dev/shm"):
        (root / name).mkdir(exist_ok=True)
    heads = math.lcm(128, *(process.sizes.tp for process in processes if process.sizes))
    models: dict[str, str | None] = {}  # by path: the quantization that a process asks of it
    for process in processes:
        for path in (process.model.path, process.model.draft) if process.model else ():
            if path and path.startswith("/"):
                models[path] = models.get(path) or process.args.get("quantization")
    for path, quantization in models.items():
        furnish_model(root / os.path.normpath(path).lstrip("/"), heads=heads, quantization=quantization)
