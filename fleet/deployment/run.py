"""fleet run: the user's playbook on an inventory's hosts, with fleet's own tasks at hand."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from fleet import assets
from fleet.deployment.session import Session, api_key
from fleet.errors import BadInput
from fleet.events import Listener
from fleet.inventory import Inventory
from fleet.lifecycle.options import Options
from fleet.plan import make_plan
from fleet.plan.model import Plan
from fleet.playbook.hosts import hosts_of
from fleet.playbook.recap import Recap
from fleet.playbook.runner import RunOptions, run_plays
from fleet.tasks.catalog import load_with_all_tasks
from fleet.tasks.rollout import Rollout


def run(session: Session, playbook: Path, options: Options, run_options: RunOptions, emit: Listener) -> Recap:
    plays = load_with_all_tasks(assets.playbook(playbook), run_options.extra_vars)
    inventory = session.inventory(emit)
    plan = _plan_of(inventory)
    with_roles = plan.hosts if plan else []
    hosts, everyone = (
        session.hosts_of(inventory, with_roles),
        replace(hosts_of(inventory), file=Path(session.path) if session.path else None),
    )
    for host, ssh in everyone.ssh.items():
        hosts.pool.add(host, ssh)
    options = replace(options, api_key=api_key(inventory.api_key_env, needed=False))
    rollout = Rollout(hosts, plan, options, emit) if plan and plan.processes else None
    with session.changing(hosts):
        return run_plays(plays, everyone, hosts.pool, run_options, emit, context=rollout, deployment=with_roles).recap


def _plan_of(inventory: Inventory) -> Plan | None:
    """None if its roles are only groups of hosts."""
    try:
        return make_plan(inventory)
    except BadInput:
        if inventory.roles:
            raise
        return None
