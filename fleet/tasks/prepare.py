"""The tasks that check and prepare hosts. Each is a thin adapter for fleet.prepare."""

from __future__ import annotations

from collections.abc import Callable

from fleet.checks.finding import override_advice
from fleet.errors import Refused
from fleet.events import Event
from fleet.playbook.task import Call, Result, Task
from fleet.prepare.check import STAGES, check_environment_stage, check_hosts_stage
from fleet.prepare.container import prepare_containers
from fleet.prepare.image.sync import provide_images
from fleet.prepare.install import build_forks, install_live
from fleet.prepare.preparation import Preparation, Prepared
from fleet.prepare.tune import tune_host, wanted_on
from fleet.prepare.weights import provide_weights
from fleet.tasks.rollout import Rollout, rollout_of


def preparation_of(rollout: Rollout, dry_run: bool) -> Preparation:
    return Preparation(rollout.plan, rollout.pool, rollout.emit, rollout.update, dry_run, rollout.runtimes)


def check(call: Call) -> Result:
    rollout = rollout_of(call)
    preparation = preparation_of(rollout, call.check)
    if call.args.get("stage", "hosts") == "hosts":
        checked = check_hosts_stage(preparation, rollout.surveys, rollout.skip_checks)
        found, rollout.host_facts = checked.findings, checked.facts
    else:
        found = check_environment_stage(preparation, rollout.host_facts, rollout.skip_checks)
    for finding in found:
        if finding.level == "warning" and (finding.code, finding.message) not in rollout.warnings_shown:
            rollout.emit(Event("warning", "check", str(finding)))
    rollout.warnings_shown.update((finding.code, finding.message) for finding in found)
    if errors := [finding for finding in found if finding.level == "error"]:
        untouched = "" if rollout.touched else "; nothing was stopped or started"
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
    step = build_forks if call.args.get("stage", "build") == "build" else install_live
    return _result(call, _run_step(call, step))


def weights(call: Call) -> Result:
    return _result(call, _run_step(call, provide_weights))


def container(call: Call) -> Result:
    return _result(call, _run_step(call, prepare_containers))


def tune(call: Call) -> Result:
    rollout = rollout_of(call)
    preparation = preparation_of(rollout, call.check)
    if call.args.get("state") == "restored":
        return _result(call, Prepared(changes=tune_host(preparation, call.host, {})))
    changes = tune_host(preparation, call.host, wanted_on(rollout.plan, call.host))
    if [call.host] == rollout.plan.hosts[:1]:
        # No later `down` will visit the hosts that have left the inventory, so the first host's task restores them.
        for host in rollout.departed_hosts:
            changes += [f"{change} on {host}" for change in tune_host(preparation, host, {})]
    return _result(call, Prepared(changes=changes))


def _run_step(call: Call, step: Callable[[Preparation], Prepared | None]) -> Prepared | None:
    """Run a step, and keep the runtimes that it returns for the tasks that follow."""
    rollout = rollout_of(call)
    prepared = step(preparation_of(rollout, call.check))
    if prepared:
        rollout.runtimes = {**rollout.runtimes, **prepared.runtimes}
    return prepared


def _result(call: Call, prepared: Prepared | None) -> Result:
    if prepared is None:
        return {"changed": False, "skipped": True, "msg": "the inventory does not ask for it"}
    listed = "; ".join(prepared.changes)
    return {"changed": bool(listed), "msg": f"would {listed}" if call.check and listed else listed}


TASKS = {
    "check": Task(check, options=("stage",), choices={"stage": STAGES}),
    "image": Task(image),
    "install": Task(install, options=("stage",), choices={"stage": ("build", "live")}),
    "weights": Task(weights),
    "container": Task(container),
    "tune": Task(tune, options=("state",), choices={"state": ("applied", "restored")}),
}
