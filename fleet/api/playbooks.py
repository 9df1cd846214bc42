"""A playbook on any inventory, in fleet's or Ansible's form."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fleet.api.inventories import which_text
from fleet.errors import BadInput
from fleet.events import Event, Listener, ignore
from fleet.playbook.hosts import read_hosts
from fleet.playbook.loader import extra_variables, load_playbook
from fleet.playbook.model import Play
from fleet.playbook.recap import Recap
from fleet.playbook.runner import RunOptions, run_plays
from fleet.ssh import Pool
from fleet.tasks import builtin
from fleet.text import as_words


def run(
    playbook: str | Path,
    which: str | Path | None = None,
    *,
    set: Iterable[str] = (),
    sim: bool = False,
    extra_vars: Mapping[str, Any] | Iterable[str] = (),
    check: bool = False,
    diff: bool = False,
    limit: str | None = None,
    tags: str | Iterable[str] = (),
    skip_tags: str | Iterable[str] = (),
    become_password: str | None = None,
    on_event: Listener = ignore,
) -> Recap:
    """Like `Deployment.run`. `extra_vars` may also be the words that -e takes."""
    variables = extra_vars if isinstance(extra_vars, Mapping) else extra_variables(as_words(extra_vars))
    overrides, which = as_words(set), which_text(which)
    file = Path(which) if which and os.path.exists(which) else None
    if sim and not file:
        raise BadInput("--sim needs an inventory file to simulate", fix="Name one with -i.")
    if file:
        hosts = read_hosts(file, overrides, extra_vars=variables, folders=[Path(playbook).parent])
        if sim and not hosts.inventory:
            raise BadInput(f"{which}: --sim needs a fleet inventory, and this is Ansible's", fix="Try --check.")
        if not sim and not (hosts.inventory and hosts.inventory.role_names):
            plays = _without_own_tasks(Path(playbook))
            options = RunOptions(variables, check, diff, limit, as_words(tags), as_words(skip_tags))
            with Pool(hosts.ssh, become_password=become_password) as pool:
                pool.patience.listener = on_event
                return run_plays(plays, hosts, pool, options, on_event).recap

    from fleet.api.deployments import find, load  # a plain playbook starts quicker without these

    with load(file, set=overrides, sim=sim) if file else find(which, on_event=on_event) as deployment:
        if sim:
            on_event(Event("note", text="simulated: tasks can write only in the simulation's folder"))
        return deployment.run(
            playbook,
            extra_vars=variables,
            check=check,
            diff=diff,
            limit=limit,
            tags=tags,
            skip_tags=skip_tags,
            become_password=become_password,
            on_event=on_event,
        )


def _without_own_tasks(playbook: Path) -> list[Play]:
    try:
        return load_playbook(playbook, builtin.TASKS)
    except BadInput as error:
        from fleet.tasks.catalog import catalog

        load_playbook(playbook, catalog())  # raises unless the only trouble is one of fleet's own tasks
        raise BadInput(error.message, fix="fleet's own tasks need a fleet inventory with roles.") from None
