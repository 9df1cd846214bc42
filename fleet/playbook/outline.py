"""What a playbook would run, and where. No host is asked."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from fleet.errors import Failed
from fleet.playbook.hosts import Hosts
from fleet.playbook.model import Play, walk
from fleet.playbook.runner import Run, RunOptions
from fleet.ssh import Pool


@dataclass(frozen=True)
class ListedTask:
    name: str
    tags: list[str]
    where: str  # FILE:LINE


@dataclass(frozen=True)
class ListedPlay:
    name: str
    hosts: list[str] | None  # None without an inventory, or if they follow from an earlier play's facts
    tasks: list[ListedTask]  # an include is one task


def outline_of(plays: Sequence[Play], hosts: Hosts | None, options: RunOptions) -> list[ListedPlay]:
    run, listed = Run(hosts or Hosts({}, {}, {}), Pool({}), options), []
    run.check(plays)
    for play in plays:
        matched = None
        with suppress(Failed):
            matched = run.hosts_of(play, run.play_scope(play))[1] if hosts else None
        tasks = [
            ListedTask(
                f"{step.role.name} : {step.name}" if step.role else str(step.name),
                sorted(set(step.settings.tags)),
                step.where,
            )
            for step in walk(play.steps)
            if step.task and step.action and run.is_selected(step)
        ]
        listed.append(ListedPlay(str(play.name), matched, tasks))
    return listed
