"""fleet check: every check of `up`, with nothing changed and nothing locked."""

from __future__ import annotations

from dataclasses import replace

from fleet.checks import Finding
from fleet.deployment.playbooks import builtin_plays, run_builtin_playbook
from fleet.deployment.session import Session, api_key
from fleet.errors import Failed, Refused
from fleet.events import Listener, ignore
from fleet.lifecycle.options import Options
from fleet.plan import make_plan
from fleet.playbook.hosts import hosts_of
from fleet.prepare.check import check_both_stages, check_hosts_stage
from fleet.tasks.rollout import Rollout


def check(session: Session, options: Options, emit: Listener) -> list[Finding]:
    plan = make_plan(session.inventory(emit))
    options = replace(options, api_key=api_key(plan.inventory.api_key_env, needed=False))
    rollout = Rollout(session.hosts_of(plan.inventory, plan.hosts), plan, options, emit)
    surveys = rollout.observe(dry_run=True).state.surveys
    try:
        # A silent dry run of the preparation finds the images and containers that are already there.
        plays = builtin_plays("up")
        run_builtin_playbook(
            plays, hosts_of(plan.inventory, plan.hosts), rollout, ignore, dry_run=True, tags=["prepare"]
        )
    except (Failed, Refused) as error:
        checked = check_hosts_stage(rollout.preparation(emit, dry_run=True), surveys, options.skip_checks)
        failure = Finding("prepare", "error", error.message, error.fix, error.evidence)
        return [*checked.findings, failure]
    return check_both_stages(rollout.preparation(emit, dry_run=True), surveys, options.skip_checks)
