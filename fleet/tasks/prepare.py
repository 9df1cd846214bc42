"""The tasks that check and prepare hosts. Each is a thin adapter for fleet.prepare."""

from __future__ import annotations

from collections.abc import Callable

from fleet.checks.finding import override_advice
from fleet.errors import Refused
from fleet.events import Event
from fleet.plan.model import BACK_ENDS
from fleet.playbook.task import Call, Result, Task
from fleet.prepare.check import STAGES, check_environment_stage, check_hosts_stage
from fleet.prepare.container import prepare_containers
from fleet.prepare.image.sync import provide_images
from fleet.prepare.install import build_forks, install_live
from fleet.prepare.preparation import Preparation, Prepared
from fleet.prepare.tune import Tuning, tune_host, wanted_on
from fleet.prepare.weights import provide_weights
from fleet.prepare.weights.warm import warm_weights
from fleet.tasks.rollout import rollout_of


def check(call: Call) -> Result:
    rollout = rollout_of(call)
    if not rollout.has_plan:
        return _result(call, None)
    surveys, skip = rollout.observe(dry_run=True).state.surveys, rollout.options.skip_checks
    preparation = rollout.preparation(call.emit, call.check)
    if call.args.get("stage", "hosts") == "hosts":
        checked = check_hosts_stage(preparation, surveys, skip)
        found, rollout.host_facts = checked.findings, checked.facts
    else:
        found = check_environment_stage(preparation, rollout.host_facts, skip)
    for finding in found:
        if finding.level == "warning" and (finding.code, finding.message) not in rollout.warnings_shown:
            rollout.emit(Event("warning", "check", str(finding)))
    rollout.warnings_shown.update((finding.code, finding.message) for finding in found)
    if errors := [finding for finding in found if finding.level == "error"]:
        untouched = "" if rollout.applied.touched else "; nothing was stopped or started"
        reasons = "1 reason" if len(errors) == 1 else f"{len(errors)} reasons"
        raise Refused(
            f"the launch would fail, for {reasons}{untouched}",
            evidence="\n".join(map(str, errors)),
            fix=override_advice(errors),
        )
    return {"changed": False}


def image(call: Call) -> Result:
    prepared = _run_step(call, provide_images)
    if prepared is None:
        return _result(call, None)
    return {**_result(call, prepared), "sent": dict(prepared.sent)}


def install(call: Call) -> Result:
    if call.args.get("stage", "build") == "build":
        return _result(call, _run_step(call, build_forks))
    # The change set has allowed for this install, which comes between its stop and its start.
    return _result(call, _run_step(call, install_live, decide_again=False))


def weights(call: Call) -> Result:
    return _result(call, _run_step(call, provide_weights))


def warm(call: Call) -> Result:
    rollout = rollout_of(call)
    if rollout.has_plan and not call.check:
        running = rollout.observe(dry_run=True).state.processes
        serving = {process.host for process in running if process.alive and process.kind in BACK_ENDS}
        warm_weights(rollout.background, rollout.preparation(call.emit, call.check), serving)
    return {"changed": False}


def container(call: Call) -> Result:
    return _result(call, _run_step(call, prepare_containers))


def tune(call: Call) -> Result:
    rollout = rollout_of(call)
    tuning = Tuning(rollout.hosts.pool, rollout.hosts.name, call.emit, call.check)
    if call.args.get("state") == "restored":
        return _result(call, Prepared(changes=tune_host(tuning, call.host, {})))
    changes = tune_host(tuning, call.host, wanted_on(rollout.plan, call.host))
    if rollout.observed and call.host == rollout.plan.hosts[0]:
        # No later `down` will visit the hosts that have left the inventory, so the first host's task restores them.
        for host in rollout.observed.state.hosts_other_than(rollout.plan.hosts):
            changes += [f"{change} on {host}" for change in tune_host(tuning, host, {})]
    return _result(call, Prepared(changes=changes))


def _run_step(call: Call, step: Callable[[Preparation], Prepared | None], decide_again: bool = True) -> Prepared | None:
    """Run a step, and keep the runtimes that it returns for the tasks that follow."""
    rollout = rollout_of(call)
    if not rollout.has_plan:
        return None
    prepared = step(rollout.preparation(call.emit, call.check))
    if prepared:
        rollout.prepared(prepared.runtimes, decide_again)
    return prepared


def _result(call: Call, prepared: Prepared | None) -> Result:
    if prepared is None:
        return {"changed": False, "skipped": True, "msg": "the inventory does not ask for it"}
    listed = "; ".join(prepared.changes)
    return {"changed": bool(listed), "msg": f"would {listed}" if call.check and listed else listed}


TASKS = {
    "check": Task(check, scope="deployment", read_only=True, options=("stage",), choices={"stage": STAGES}),
    "image": Task(image, scope="deployment"),
    "install": Task(install, scope="deployment", options=("stage",), choices={"stage": ("build", "live")}),
    "weights": Task(weights, scope="deployment"),
    "warm": Task(warm, scope="deployment", read_only=True),
    "container": Task(container, scope="deployment"),
    "tune": Task(tune, options=("state",), choices={"state": ("applied", "restored")}),
}
