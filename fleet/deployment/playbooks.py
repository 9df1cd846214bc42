"""The playbooks behind `up` and `down`, with an inventory's own plays around their steps."""

from __future__ import annotations

import os
from pathlib import Path

from fleet import assets
from fleet.errors import BadInput, FleetError
from fleet.events import Event, Listener
from fleet.inventory import Host, Inventory, Ssh, parse_inventory
from fleet.lifecycle.state import DeploymentState
from fleet.playbook.hosts import hosts_of
from fleet.playbook.loader import load_playbook
from fleet.playbook.model import Play
from fleet.playbook.runner import run_plays
from fleet.records import DeploymentRecord
from fleet.tasks.catalog import catalog
from fleet.tasks.lifecycle import raise_worst
from fleet.tasks.rollout import Rollout


def plays_of(verb: str, inventory: Inventory) -> list[Play]:
    tasks = catalog()
    # All of them are read, so that a mistake in a `down` hook shows before anything is up.
    hooks = {
        key: [p for file in files for p in load_playbook(Path(file), tasks)] for key, files in inventory.hooks.items()
    }
    plays = []
    for play in load_playbook(assets.shipped("playbooks") / f"{verb}.yaml", tasks):
        plays += [*hooks.get(f"before_{play.name}", []), play, *hooks.get(f"after_{play.name}", [])]
    return plays


def perform(plays: list[Play], rollout: Rollout, hosts: list[str], check: bool = False) -> list[tuple[str, Event]]:
    """Run plays until the first failure, which is raised. Returns each changed result with its play's name."""
    begun: list[str] = []
    changed = []

    def listen(event: Event) -> None:
        if event.kind == "play":
            begun.append(event.subject)
        elif event.kind == "result" and event.state == "changed":
            changed.append((begun[-1], event))
        rollout.emit(event)

    everywhere = hosts_of(rollout.plan.inventory, hosts)
    raise_worst(
        run_plays(
            plays, everywhere, rollout.pool, context=rollout, emit=listen, check=check, stop_at_failure=True
        ).errors
    )
    return changed


def inventory_for_down(
    sites: DeploymentState, record: DeploymentRecord | None, emit: Listener
) -> tuple[Inventory, list[FleetError]]:
    """The inventory as launched, on the hosts that answer, and the mistakes in the hooks that it leaves out.

    Whatever became of its files, `down` goes ahead.
    """
    mistakes: list[FleetError] = []
    try:
        launched = parse_inventory(record["inventory"], sites.name) if record else Inventory(name=sites.name)
    except BadInput as error:
        emit(Event("warning", text=f"The stored inventory cannot be read, so no hook runs: {error.message}"))
        launched = Inventory(name=sites.name)
    known = {sites.via(name): host for name, host in launched.hosts.items()}
    hosts = {
        key: known.get(key) or Host(address=sites.hosts[key]["address"], ssh=Ssh(**sites.hosts[key]["ssh"]))
        for key in sites.surveys
    }

    def loads(key: str, file: str) -> bool:
        if not os.path.isfile(file):
            emit(Event("warning", text=f"The {key} hook {file} is not on this controller, so it is skipped."))
            return False
        try:
            load_playbook(Path(file), catalog())
        except BadInput as error:
            fix = f"{error.fix}\nThis {key} hook was skipped, and the rest of `down` was done.".strip()
            mistakes.append(BadInput(error.message, evidence=error.evidence, fix=fix))
            return False
        return True

    hooks = {
        key: tuple(file for file in launched.hooks.get(key, ()) if loads(key, file))
        for key in ("before_down", "after_down")
    }
    return launched.model_copy(update={"hosts": hosts, "hooks": hooks}), mistakes
