"""The tasks that check and prepare hosts. Each is a thin adapter for fleet.prepare."""

from __future__ import annotations

from fleet.checks.finding import override_advice
from fleet.errors import Refused
from fleet.events import Event
from fleet.playbook.task import Call, Result, Task
from fleet.prepare.check import STAGES, findings
from fleet.prepare.container import prepare_containers
from fleet.prepare.image import provide_images
from fleet.prepare.install import install_forks
from fleet.prepare.tune import tune_host, wanted_on
from fleet.prepare.weights import provide_weights
from fleet.tasks.rollout import rollout_of


def check(call: Call) -> Result:
    rollout, stage = rollout_of(call), call.args.get("stage", "hosts")
    found = findings(
        rollout.preparation, rollout.inspection, [stage], prepared=stage == "environment" and not call.check
    )
    said = rollout.inspection.said
    for finding in found:
        if finding.level == "warning" and (finding.code, finding.message) not in said:
            rollout.emit(Event("warning", "check", str(finding)))
    said.update((finding.code, finding.message) for finding in found)
    if errors := [finding for finding in found if finding.level == "error"]:
        untouched = "" if rollout.touched else "; nothing was stopped or started"
        raise Refused(
            f"the launch would fail, for {len(errors)} reason{'s' * (len(errors) > 1)}{untouched}",
            evidence="\n".join(map(str, errors)),
            fix=override_advice(errors),
        )
    return {"changed": False}


def image(call: Call) -> Result:
    provided = provide_images(rollout_of(call).preparation, call.check)
    if provided is None:
        return _result(call, None)
    changes, sent = provided
    return {**_result(call, changes), "sent": sent}


def install(call: Call) -> Result:
    return _result(call, install_forks(rollout_of(call).preparation, call.args.get("stage", "build"), call.check))


def weights(call: Call) -> Result:
    return _result(call, provide_weights(rollout_of(call).preparation, call.check))


def container(call: Call) -> Result:
    return _result(call, prepare_containers(rollout_of(call).preparation, call.check))


def tune(call: Call) -> Result:
    rollout = rollout_of(call)
    if call.args.get("state") == "restored":
        return _result(call, tune_host(rollout.preparation, call.host, {}, call.check))
    changes = tune_host(rollout.preparation, call.host, wanted_on(rollout.plan, call.host), call.check)
    if [call.host] == rollout.plan.hosts[:1]:
        # No later `down` will visit the hosts that have left the inventory, so the first host's task restores them.
        for host in rollout.departed_hosts:
            changes += [f"{change} on {host}" for change in tune_host(rollout.preparation, host, {}, call.check)]
    return _result(call, changes)


def _result(call: Call, changes: list[str] | None) -> Result:
    """Changes read as "pull X on H". None means that there was nothing to do."""
    if changes is None:
        return {"changed": False, "skipped": True, "msg": "the inventory does not ask for it"}
    listed = "; ".join(changes)
    return {"changed": bool(listed), "msg": f"would {listed}" if call.check and listed else listed}


TASKS = {
    "check": Task(check, options=("stage",), choices={"stage": STAGES}),
    "image": Task(image),
    "install": Task(install, options=("stage",), choices={"stage": ("build", "live")}),
    "weights": Task(weights),
    "container": Task(container),
    "tune": Task(tune, options=("state",), choices={"state": ("applied", "restored")}),
}
