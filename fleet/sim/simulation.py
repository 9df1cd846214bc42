"""Turn an inventory into one whose hosts are simulated, and make those hosts."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

from fleet.checks import Finding, check_offline
from fleet.errors import BadInput, Failed, Refused
from fleet.events import Event, Listener, ignore
from fleet.inventory import Inventory
from fleet.plan import make_plan
from fleet.plan.engines import command_line_of
from fleet.plan.model import Plan, Process
from fleet.sim import server_control
from fleet.sim.host_files import write_files, write_host_files, write_model_files
from fleet.sim.rewrite import rewrite
from fleet.sim.sandbox import SYSTEM_FOLDERS

NO_SUDO = "#!/bin/sh\necho 'sudo: simulated hosts have no other user to become' >&2\nexit 1\n"


def simulate(inventory: Inventory, emit: Listener = ignore) -> Inventory:
    """The same inventory gives the same result each time, so a second `up` changes nothing."""
    if sys.platform != "linux":
        system = {"darwin": "macOS"}.get(sys.platform, sys.platform)
        raise BadInput(f"--sim needs Linux, and this is {system}", fix="Run it in a Linux VM or container.")
    # Plan the original first. That refuses what a real `up` would refuse, even in keys that the rewrite removes.
    plan = make_plan(inventory) if inventory.role_names else None
    processes = plan.processes if plan else ()
    folder = server_control.folder_of(inventory.name)
    try:
        with server_control.locked(folder):
            ssh, addresses = server_control.ensure_server(folder, [host.address for host in inventory.hosts.values()])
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
    if plan and (errors := _hidden_errors(plan, simulated)):
        headline = "`fleet check --offline` refuses this inventory as written, for what the simulation leaves out:"
        emit(Event("warning", text="\n".join([headline, *map(str, errors)])))
    return simulated


def _hidden_errors(written: Plan, simulated: Inventory) -> list[Finding]:
    """What would stop `up` on real hosts and does not stop it here."""
    errors = [finding for finding in check_offline(written) if finding.level == "error"]
    if not errors:
        return []
    still_found = {finding.code for finding in check_offline(make_plan(simulated)) if finding.level == "error"}
    return [finding for finding in errors if finding.code not in still_found]


def make_folders(root: Path) -> None:
    """Makes the folders that the sandbox mounts."""
    for name in (*SYSTEM_FOLDERS, "home", "tmp", "dev/shm", "var/tmp"):
        (root / name).mkdir(parents=True, exist_ok=True)


def _make_host(root: Path, hardware: str, address: str, processes: list[Process]) -> None:
    write_host_files(root, hardware, number=int(address.rpartition(".")[2]), address=address)
    write_files(root, {"usr/local/bin/sudo": NO_SUDO})
    make_folders(root)
    heads = math.lcm(128, *(process.sizes.tp for process in processes if process.sizes))
    models: dict[str, str | None] = {}  # for each model's path, the quantization that a process asks for
    for process in processes:
        if process.model is None:
            continue
        for path in (process.model.path, process.model.draft):
            if path and path.startswith("/"):
                models[path] = models.get(path) or command_line_of(process).flags.get("quantization")
    for path, quantization in models.items():
        model = root / os.path.normpath(path).lstrip("/")
        if not model.resolve().is_relative_to(root.resolve()):
            problem = f"{model} leads out of the simulation, to {model.resolve()}"
            raise Refused(problem, fix="Remove the link. --sim writes a tiny model of its own there.")
        write_model_files(model, heads=heads, quantization=quantization)
