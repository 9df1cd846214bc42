"""A playbook on any inventory, in fleet's or Ansible's form."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet import assets, records
from fleet.api.inventories import which_text
from fleet.errors import BadInput
from fleet.events import Event, Listener, ignore
from fleet.inventory import parse_inventory
from fleet.playbook.hosts import Hosts, hosts_of, read_hosts
from fleet.playbook.loader import load_playbook
from fleet.playbook.model import Play
from fleet.playbook.recap import Recap
from fleet.playbook.runner import RunOptions, run_plays
from fleet.playbook.variables import extra_variables
from fleet.ssh import Pool
from fleet.tasks import builtin
from fleet.tasks.modules import find_module
from fleet.text import as_words

if TYPE_CHECKING:
    from fleet.playbook.outline import ListedPlay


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
            plays = _without_own_tasks(assets.playbook(playbook), variables)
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


def outline(
    playbook: str | Path,
    which: str | Path | None = None,
    *,
    set: Iterable[str] = (),
    extra_vars: Mapping[str, Any] | Iterable[str] = (),
    limit: str | None = None,
    tags: str | Iterable[str] = (),
    skip_tags: str | Iterable[str] = (),
) -> list[ListedPlay]:
    """Read a playbook, and dial nobody. One error lists all that is unsupported. Without `which`, it has no hosts."""
    from fleet.playbook.outline import outline_of
    from fleet.tasks.catalog import load_with_all_tasks

    variables = extra_vars if isinstance(extra_vars, Mapping) else extra_variables(as_words(extra_vars))
    plays, which = load_with_all_tasks(assets.playbook(playbook), variables), which_text(which)
    hosts = None
    if which and os.path.exists(which):
        hosts = read_hosts(which, as_words(set), extra_vars=variables, folders=[Path(playbook).parent])
    elif which:
        hosts = _hosts_as_launched(which)
    options = RunOptions(variables, limit=limit if hosts else None, tags=as_words(tags), skip_tags=as_words(skip_tags))
    return outline_of(plays, hosts, options)


def _hosts_as_launched(name: str) -> Hosts:
    record = records.read_local(name) if re.fullmatch(r"[\w.-]+", name) else None
    if record is None:
        raise BadInput(
            f"{name}: no such inventory or deployment", fix="Name a file, or a deployment of yours, with -i."
        )
    return hosts_of(parse_inventory(record["inventory"], name))


def _without_own_tasks(playbook: Path, variables: Mapping[str, Any]) -> list[Play]:
    try:
        return load_playbook(playbook, builtin.TASKS, find_module, variables)
    except BadInput as error:
        from fleet.tasks.catalog import load_with_all_tasks

        load_with_all_tasks(playbook, variables)  # raises unless the only trouble is one of fleet's own tasks
        fix = "fleet's own tasks need a fleet inventory with roles."
        raise BadInput(error.message, evidence=error.evidence, fix=fix) from None
