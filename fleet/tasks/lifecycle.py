"""The tasks that observe, decide, apply and verify. Each is a thin adapter for fleet.lifecycle."""

from __future__ import annotations

from fleet.errors import BadInput
from fleet.lifecycle.client import Client
from fleet.lifecycle.decide import is_anything_new
from fleet.lifecycle.revisions.running import note_outcome
from fleet.lifecycle.specs import instance_specs
from fleet.lifecycle.verify import first_not_ready, prove_launch, wants_proof
from fleet.playbook.task import Call, Result, Task
from fleet.prepare.preparation import runs_in_image
from fleet.tasks.rollout import rollout_of


def claim(call: Call) -> Result:
    """Lock the hosts, see what runs, and make sure that it is ours to change."""
    rollout = rollout_of(call)
    state = rollout.observe(call.check).state
    if not rollout.has_plan:
        return {"changed": False, "anything_new": False}
    instances = instance_specs(rollout.plan, rollout.runtimes, rollout.options.api_key)
    return {"changed": False, "anything_new": is_anything_new(rollout.plan, instances, state, rollout.options)}


def decide(call: Call) -> Result:
    return {"changed": False, "starting": bool(rollout_of(call).decide(call.check).changes.starting)}


def record(call: Call) -> Result:
    if not call.check:
        rollout_of(call).record()
    return {"changed": False}


def stop(call: Call) -> Result:
    rollout = rollout_of(call)
    if call.args.get("which", "all") == "all":
        return {"changed": rollout.stop_everything(call.check)}
    applier = rollout.decide(call.check)
    if not call.check:
        rollout.record().stop_first_wave()
    return {"changed": any(process.alive for process in applier.changes.waves[0].stop)}


def launch(call: Call) -> Result:
    rollout = rollout_of(call)
    changes, touched = rollout.decide(call.check).changes, rollout.applied.touched
    if not call.check:
        for process in filter(runs_in_image, rollout.plan.processes):
            runtime = rollout.runtimes.get(process.id)
            if not (runtime and runtime.image and runtime.options):
                raise BadInput(f"{process.role} has an image", fix="Run the tasks image and container before launch.")
        rollout.apply()
    return {"changed": bool(changes.changes) or rollout.applied.touched != touched}


def verify(call: Call) -> Result:
    rollout = rollout_of(call)
    if call.check:
        return {"changed": False, "skipped": True}
    state = rollout.current_state()
    if state.record is None or not wants_proof(state.record):
        note_outcome(rollout.hosts.pool, state, "ready", rollout.emit)
        return {"changed": False, "skipped": True}
    if not_ready := first_not_ready(state, state.record):
        if not rollout.options.only:
            raise not_ready
        rollout.is_partly_up = True
        return {"changed": False, "msg": "left out, as not every role is up"}
    client = Client(rollout.hosts.pool, state, state.record, rollout.options.api_key)
    proved = prove_launch(client, rollout.emit)
    if not rollout.was_verified:
        note_outcome(rollout.hosts.pool, state, "verified", rollout.emit)
    return {"changed": False, "msg": proved}


TASKS = {
    "claim": Task(claim, scope="deployment", read_only=True),
    "decide": Task(decide, scope="deployment", read_only=True),
    "record": Task(record, scope="deployment"),
    "stop": Task(stop, scope="deployment", options=("which",), choices={"which": ("all", "outdated")}),
    "launch": Task(launch, scope="deployment"),
    "verify": Task(verify, scope="deployment", read_only=True),
}
