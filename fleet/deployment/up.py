"""fleet up. The steps are the plays of playbooks/up.yaml, and each hands a value to the next:

observe   lock the hosts and see what runs           Observed
prepare   check; get images, forks and weights       a Runtime for each process
decide    compare what is wanted with what runs      ChangeSet
apply     record, stop what is outdated, launch      Applied
prove     send a real request
"""

from __future__ import annotations

import time
from dataclasses import replace

from fleet.deployment.curl import curl_command
from fleet.deployment.down import down
from fleet.deployment.playbooks import plays_of, run_builtin_playbook
from fleet.deployment.results import Up
from fleet.deployment.session import Session, api_key
from fleet.deployment.timeline import Timeline
from fleet.errors import FleetError
from fleet.events import Event, Listener
from fleet.lifecycle.options import Options
from fleet.plan import layout, make_plan
from fleet.playbook.hosts import hosts_of
from fleet.tasks.rollout import Rollout


def up(session: Session, options: Options, down_on_failure: bool, emit: Listener) -> Up:
    plan = make_plan(session.inventory(emit))
    options = replace(options, api_key=api_key(plan.inventory.api_key_env))
    hosts = session.hosts_to_launch(plan)
    plays = plays_of("up", plan.inventory)
    emit(Event("note", "layout", "\n".join(layout(plan))))

    timeline = Timeline(emit, time.monotonic)
    rollout = Rollout(hosts, plan, options, timeline)
    try:
        with session.changing(hosts), rollout.background:
            other_changes = run_builtin_playbook(plays, hosts_of(plan.inventory, plan.hosts), rollout, timeline)
    except FleetError:
        if down_on_failure and rollout.applied.record:  # until then, what runs there may be a colleague's
            _take_down(session, options, emit)
        raise

    changed = len(rollout.applied.touched) + len(other_changes)
    done = Up(None, changed, plan.model_name, phases=timeline.phases(), stages=timeline.stages())
    record = rollout.applied.record
    if record is None or rollout.is_partly_up:
        return done
    fronts = [process["host"] for process in record["processes"] if process["id"] == record["front"]]
    is_behind_bastion = any(hosts.pool.is_behind_bastion(host) for host in fronts)
    return replace(done, endpoint=record["endpoint"], curl=curl_command(record), behind_bastion=is_behind_bastion)


def _take_down(session: Session, options: Options, emit: Listener) -> None:
    try:
        down(session, Options(options.owner), forget=False, emit=emit)
    except FleetError as error:
        emit(Event("warning", text=f"It could not be taken down: {error}"))
