"""fleet down: stop everything on the hosts that answer, and record that. The steps are in playbooks/down.yaml."""

from __future__ import annotations

import os
from pathlib import Path

from fleet.deployment.playbooks import plays_of, run_builtin_playbook
from fleet.deployment.results import Down
from fleet.deployment.session import Session
from fleet.errors import BadInput, FleetError, Unreachable, raise_worst
from fleet.events import Event, Listener
from fleet.inventory import Host, Inventory, Ssh, parse_inventory
from fleet.lifecycle.options import Options
from fleet.lifecycle.state import DeploymentState, NotOurs
from fleet.playbook.hosts import hosts_of
from fleet.tasks.catalog import load_with_all_tasks
from fleet.tasks.rollout import Rollout

HOOK_SECONDS = 600  # a hook that hangs must not keep the servers running


def down(session: Session, options: Options, forget: bool, emit: Listener) -> Down:
    hosts = session.hosts_as_launched()
    rollout = Rollout(hosts, None, options, emit)
    with session.changing(hosts, longest=HOOK_SECONDS):
        try:
            state = rollout.observe(dry_run=False).state
        except NotOurs:
            if not forget:
                raise
            hosts.record_down_locally()
            return Down(0)
        inventory, mistakes = _with_usable_hooks(_as_launched(state, emit), emit)
        errors = _run_every_play(inventory, rollout) if state.surveys else {}
        if state.errors and not forget:
            raise _may_still_run(state)
        if forget or "down" not in errors:  # otherwise it stays up, for the next `down` to finish
            hosts.record_down(state)
        raise_worst(list(errors.values()) or mistakes)
    return Down(len(rollout.applied.touched))


def _run_every_play(inventory: Inventory, rollout: Rollout) -> dict[str, FleetError]:
    """The errors, by play. A hook that fails does not keep the servers running."""
    errors = {}
    for play in plays_of("down", inventory):
        try:
            run_builtin_playbook([play], hosts_of(inventory), rollout, rollout.emit)
        except FleetError as error:
            errors[play.name] = error
    return errors


def _as_launched(state: DeploymentState, emit: Listener) -> Inventory:
    """The stored inventory, with only the hosts that answer, each under its connection name."""
    launched = Inventory(name=state.name)
    if state.record and not state.record["down"]:
        try:
            launched = parse_inventory(state.record["inventory"], state.name)
        except BadInput as error:
            emit(Event("warning", text=f"The stored inventory cannot be read, so no hook runs: {error.message}"))
    known = {state.find_connection(name): host for name, host in launched.hosts.items()}
    answering = {
        name: known.get(name) or Host(address=state.hosts[name]["address"], ssh=Ssh(**state.hosts[name]["ssh"]))
        for name in state.surveys
    }
    return launched.model_copy(update={"hosts": answering})


def _with_usable_hooks(inventory: Inventory, emit: Listener) -> tuple[Inventory, list[FleetError]]:
    """`down` goes ahead even if a hook's file is gone or broken. Also returns the mistakes in those files."""
    mistakes: list[FleetError] = []

    def is_usable(key: str, file: str) -> bool:
        if not os.path.isfile(file):
            emit(Event("warning", text=f"The {key} hook {file} is not on this controller, so it is skipped."))
            return False
        try:
            load_with_all_tasks(Path(file))
        except BadInput as error:
            fix = f"{error.fix}\nThis {key} hook was skipped, and the rest of `down` was done.".strip()
            mistakes.append(BadInput(error.message, evidence=error.evidence, fix=fix))
            return False
        return True

    hooks = {
        key: tuple(file for file in inventory.hooks.get(key, ()) if is_usable(key, file))
        for key in ("before_down", "after_down")
    }
    return inventory.model_copy(update={"hooks": hooks}), mistakes


def _may_still_run(state: DeploymentState) -> Unreachable:
    return Unreachable(
        f"{state.name} may still be running on {', '.join(state.errors)}",
        evidence="\n".join(error.message for error in state.errors.values()),
        fix="Run `fleet down` again when it answers. If it is gone for good, add --forget.",
    )
