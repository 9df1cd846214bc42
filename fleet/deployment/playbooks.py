"""The playbooks behind `up` and `down`, with an inventory's hooks around their plays."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fleet import assets
from fleet.errors import raise_worst
from fleet.events import Listener
from fleet.inventory import Inventory
from fleet.lifecycle.changes import Change
from fleet.playbook.hosts import Hosts
from fleet.playbook.model import Play, walk
from fleet.playbook.runner import RunOptions, run_plays
from fleet.tasks.catalog import load_with_all_tasks
from fleet.tasks.rollout import Rollout

Verb = Literal["up", "down"]


def builtin_plays(verb: Verb) -> list[Play]:
    return load_with_all_tasks(assets.shipped("playbooks") / f"{verb}.yaml")


def plays_of(verb: Verb, inventory: Inventory) -> list[Play]:
    # All hooks are read, so that a mistake in one for `down` shows before anything is up.
    hooks = {
        key: [play for file in files for play in load_with_all_tasks(Path(file))]
        for key, files in inventory.hooks.items()
    }
    plays = []
    for play in builtin_plays(verb):
        plays += [*hooks.get(f"before_{play.name}", []), play, *hooks.get(f"after_{play.name}", [])]
    return plays


def run_builtin_playbook(
    plays: Sequence[Play],
    hosts: Hosts,
    rollout: Rollout,
    emit: Listener,
    dry_run: bool = False,
    tags: Sequence[str] = (),
) -> list[Change]:
    """Run the plays until the first failure, which is raised. Returns what changed outside the change set."""
    options = RunOptions(check=dry_run, tags=tags, stop_at_failure=True)
    run = run_plays(plays, hosts, rollout.hosts.pool, options, emit, rollout, deployment=list(hosts.ssh))
    raise_worst(run.recap.errors)
    others = [task for task in run.changed if not _applies_the_change_set(task.play)]
    return [Change(task.title, "prepare", tuple(task.text.splitlines())) for task in others]


def _applies_the_change_set(play: Play) -> bool:
    return any(step.action == "launch" for step in walk(play.steps))
