"""The tasks. Each does what it needs of the earlier ones, so a user's playbook can call `launch` alone."""

from __future__ import annotations

import dataclasses
import time

from fleet import records
from fleet.errors import BadInput, Failed, FleetError, Refused, suggest
from fleet.events import Event
from fleet.inventory import to_data, to_yaml
from fleet.inventory.values import typed
from fleet.lifecycle.changes import Change, can_wait, compare, ended
from fleet.lifecycle.chips import held_by_others, idle_chips
from fleet.lifecycle.client import Service
from fleet.lifecycle.launch import Launch, in_the_way
from fleet.lifecycle.proof import prove
from fleet.lifecycle.specs import PREPARED, InstanceSpec, units_of
from fleet.lifecycle.state import DeploymentState
from fleet.lifecycle.stop import stop_all
from fleet.plan import layout, make_plan, wants_free
from fleet.playbook.task import Call, Result, Task
from fleet.prepare.preparation import runs_in_image
from fleet.records import DeploymentRecord, ProcessRef, instance_of, role_of
from fleet.tasks.rollout import Rollout, rollout_of

VERIFY_SECONDS = 300  # the first request also warms the kernels up


def claim(call: Call) -> Result:
    """Lock the hosts, see what runs, and make sure that it is ours to change."""
    rollout = rollout_of(call)
    sites = claimed(rollout, lock=not call.check)
    record = sites.record
    edited = record is None or record["inventory"] != to_yaml(to_data(rollout.plan.inventory))
    changes = compare(units_of(rollout), sites.sightings, rollout.only, PREPARED)
    return {"changed": False, "anything_new": edited or any(change.action != "remove" for change in changes)}


def claimed(rollout: Rollout, lock: bool = True) -> DeploymentState:
    sites = rollout.sites
    if sites.surveys:
        return sites
    sites.survey(rollout.owner if lock else None, required=rollout.plan.hosts)
    rollout.surveys = sites.surveys
    if lock:
        sites.check_owner(rollout.owner, rollout.take_over)
    for host, error in sites.errors.items():
        if rollout.plan.processes:
            rollout.emit(
                Event("warning", host, f"{host} left the inventory, but may still run its part: {error.message}")
            )
    roles = [process.role for process in rollout.plan.processes] + [role_of(seen.id) for seen in sites.sightings]
    for role in set(rollout.only) - set(roles):
        raise BadInput(f"--only {role}: no such role", fix=suggest(role, roles))
    settle_chips(rollout)
    return sites


def settle_chips(rollout: Rollout) -> None:
    """Plan again with what the hosts know: running instances keep their chips, and `devices: free` gets idle ones."""
    plan, sites = rollout.plan, rollout.sites
    if not plan.processes:
        return
    hosts = wants_free(plan.inventory)
    ours = [seen for seen in sites.sightings if seen.alive]

    def free(host: str) -> list[int]:
        idle = idle_chips(rollout.pool.link(host), plan.on(host)[0].hardware)
        if idle is None:
            raise Refused(f"{host}: cannot tell which chips are idle", fix="Name them instead of `devices: free`.")
        promised = {chip for other in sites.surveys[host]["claims"] for chip in other["devices"]}
        return sorted({*idle, *(chip for seen in ours if seen.via == host for chip in seen.devices)} - promised)

    recorded = sites.record["processes"] if sites.record and (hosts or not sites.record["down"]) else []
    held = {slot["id"]: slot["devices"] for slot in recorded}
    if not (hosts or held):
        return
    try:
        rollout.plan = make_plan(plan.inventory, rollout.pool.all(hosts, free), held)
    except BadInput as error:  # the same inventory made a plan before, so it is the hosts that are short
        raise Refused(error.message, evidence=error.evidence, fix="`fleet ls` shows who holds the chips.") from None
    if layout(rollout.plan) != layout(plan):
        rollout.emit(Event("note", "layout", "\n".join(["With the chips as they are now:", *layout(rollout.plan)])))


def changes_of(rollout: Rollout, lock: bool = True) -> tuple[list[InstanceSpec], list[Change]]:
    sightings = claimed(rollout, lock).sightings
    units = units_of(rollout)
    return units, compare(units, sightings, rollout.only)


def _left_out(rollout: Rollout, units: list[InstanceSpec]) -> dict[str, Change]:
    """The changes that --only holds back, by instance."""
    changes = compare(units, rollout.sites.sightings) if rollout.only else []
    return {change.subject: change for change in changes if role_of(f"{change.subject}.0") not in rollout.only}


def decide(call: Call) -> Result:
    """Find what has to start, and all that would stop it from starting, before anything is stopped."""
    rollout = rollout_of(call)
    units, changes = changes_of(rollout, lock=not call.check)
    changing = {change.subject for change in changes}
    starting = [unit for unit in units if unit.id in changing]
    specs = [spec for unit in starting for spec in unit.specs]
    for unit in starting:
        for spec in unit.specs:
            unit.scripts(spec)
    for spec in specs if not call.check else ():
        survey = rollout.surveys[spec["host"]]
        staying = [seen for seen in survey["processes"] if seen["alive"] and instance_of(seen["id"]) not in changing]
        ours = [{**seen, "name": seen["id"]} for seen in staying if rollout.only]
        for other in survey["claims"] + ours:
            if refusal := in_the_way(spec, other):
                raise refusal
    rollout.shared_chips = held_by_others(rollout.sites, specs)  # whether to share them is for the checks to judge
    removed = [change.subject for change in changes if change.action == "remove"]
    proxies = {unit.id: unit.role for unit in units if unit.specs[0]["kind"] == "proxy"}
    for left_out in _left_out(rollout, units).values():
        if removed and left_out.subject in proxies and left_out.action == "restart":
            proxy = proxies[left_out.subject]
            raise Refused(f"{proxy} would go on sending requests to {removed[0]}", fix=f"Add --only {proxy}.")
        if any(left_out.subject in unit.after for unit in starting) and left_out.action == "start":
            raise Failed(f"{left_out.subject} must be ready first, and is not running", fix="Leave out --only.")
        rollout.emit(Event("warning", text=f"--only leaves {left_out.subject} as it is: {left_out.reasons[0]}"))
    return {"changed": False, "starting": bool(starting)}


def record(call: Call) -> Result:
    """Write the deployment down, so that `down` finds whatever happens after this."""
    if not call.check:
        write_record(rollout_of(call))
    return {"changed": False}


def write_record(rollout: Rollout) -> None:
    plan, sites = rollout.plan, claimed(rollout)
    previous, verify = sites.record, plan.inventory.verify
    units = units_of(rollout)
    # What --only leaves running as it was stays on record as it was.
    left_out = _left_out(rollout, units)
    running = {seen.id: seen.spec for seen in sites.sightings if seen.alive and seen.spec}
    slots = [running.get(s["id"], s) if unit.id in left_out else s for unit in units for s in unit.specs]
    old_front = previous if plan.front and plan.front.id in running and instance_of(plan.front.id) in left_out else None
    new = DeploymentRecord(
        name=plan.name,
        owner=rollout.owner,
        serial=previous["serial"] + 1 if previous else 1,
        time=time.time(),
        down=False,
        path=rollout.path,
        inventory=to_yaml(to_data(plan.inventory)),
        # A host that left stays on record until it is known to run nothing.
        hosts={h: entry for h, entry in sites.hosts.items() if h in plan.hosts or h in sites.errors or _busy(sites, h)},
        processes=[{key: spec[key] for key in ProcessRef.__annotations__} for spec in slots],  # type: ignore
        front=plan.front.id if plan.front else None,
        endpoint=old_front["endpoint"] if old_front else plan.endpoint,
        model=plan.model_name,
        verify=None if verify is False else {"path": verify.path, "body": typed(verify.body), "expect": verify.expect},
        api_key_env=plan.inventory.api_key_env,
    )
    records.write_bookmark(rollout.bookmark, new)
    left = sites.surveys.keys() - new["hosts"].keys()
    sites.store({**new, "down": True, "serial": 0}, left)
    raise_worst(sites.store(new, sites.surveys.keys() - left))
    sites.bookmark, rollout.recorded = new, True
    if rollout.take_over:
        hand_over_claims(sites, rollout.owner)


def hand_over_claims(sites: DeploymentState, owner: str) -> None:
    """So that `ls` names the same owner as `status`, also for the processes that keep running."""
    sites.pool.all(
        sites.surveys,
        lambda host: sites.pool.link(host).call("lifecycle.claims.hand_over", name=sites.name, owner=owner),
    )


def _busy(sites: DeploymentState, host: str) -> bool:
    return any(seen.via == host and not seen.tidy for seen in sites.sightings)


def stop(call: Call) -> Result:
    """Stop what is outdated, or with `which: all` everything."""
    rollout = rollout_of(call)
    sites = claimed(rollout, lock=not call.check)
    targets = sites.sightings
    if call.args.get("which", "all") == "outdated":
        units, changes = changes_of(rollout)
        outdated = {change.subject for change in changes} - {u.id for u in units if can_wait(u, units, targets)}
        ours = {process.id for process in rollout.plan.processes}
        targets = [s for s in targets if instance_of(s.id) in outdated or not (s.alive or s.id in ours)]
    alive = [seen.id for seen in targets if seen.alive]
    if not call.check:
        rollout.touched.update(alive)
        raise_worst(stop_all(rollout.pool, sites.name, targets, rollout.emit))
        if any(seen.alive or not seen.tidy for seen in targets):
            sites.survey()
            if rollout.recorded and sites.hosts.keys() - set(rollout.plan.hosts):
                write_record(rollout)
    return {"changed": bool(alive)}


def launch(call: Call) -> Result:
    rollout = rollout_of(call)
    if call.check:
        return {"changed": bool(changes_of(rollout, lock=False)[1])}
    for process in rollout.plan.processes:
        runtime = rollout.runtime(process)
        if runs_in_image(process) and not (runtime.image and runtime.options):
            raise BadInput(f"{process.role} has an image", fix="Run the tasks image and container before launch.")
    if not rollout.recorded:
        write_record(rollout)
    units, changes = changes_of(rollout)
    if any(change.action != "start" for change in changes):
        stop(dataclasses.replace(call, args={"which": "outdated"}))
    starting = {change.subject for change in changes}
    left_out = _left_out(rollout, units)
    Launch(rollout, [unit for unit in units if unit.id not in left_out], starting).run()
    return {"changed": bool(starting)}


def verify(call: Call) -> Result:
    rollout = rollout_of(call)
    stored = None if call.check else claimed(rollout).record
    if not stored or stored["verify"] is None or stored["front"] is None:
        return {"changed": False, "skipped": True}
    if rollout.touched or rollout.only or any(seen.state != "ready" for seen in rollout.sites.sightings):
        rollout.sites.survey(required=rollout.plan.hosts)
    for slot in stored["processes"]:
        seen = rollout.sites.sighting(slot)
        if seen and seen.state == "ready":
            continue
        if rollout.only:
            rollout.partial = True
            return {"changed": False, "msg": "left out, as not every role is up"}
        raise Failed(
            f"{slot['label']} on {slot['host']} is not ready",
            evidence=(seen.why or ended(seen.ending)) if seen else "It has not been started.",
            fix=f"`fleet logs {slot['role']}` shows its log, and `fleet up` starts it again.",
        )
    return {"changed": False, "msg": report_proof(rollout, stored)}


def report_proof(rollout: Rollout, stored: DeploymentRecord) -> str:
    proof = prove(Service(rollout.sites, stored, rollout.api_key), VERIFY_SECONDS, tries=3, emit=rollout.emit)
    answered = f"it answered {proof.answer.strip()[:60]!r}"
    if proof.in_doubt:
        rollout.emit(Event("warning", text=f"{proof.kv}."))
        return f"{answered}; KV transfer not confirmed"
    return f"{answered}; {proof.kv}" if proof.kv else answered


def raise_worst(errors: list[FleetError]) -> None:
    if errors:
        raise max(errors, key=lambda error: error.exit_code)


TASKS = {
    "claim": Task(claim),
    "decide": Task(decide),
    "record": Task(record),
    "stop": Task(stop, options=("which",), choices={"which": ("all", "outdated")}),
    "launch": Task(launch),
    "verify": Task(verify),
}
