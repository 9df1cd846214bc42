"""The verbs that change hosts, or say what they would change."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fleet import records
from fleet.checks import Finding
from fleet.deployment.playbooks import inventory_for_down, perform, plays_of
from fleet.deployment.results import Down, Up
from fleet.deployment.session import Session, api_key
from fleet.errors import BadInput, Failed, FleetError, Refused, Unreachable, suggest
from fleet.events import Event, Listener
from fleet.inventory import Inventory
from fleet.lifecycle.changes import Change
from fleet.lifecycle.chips import held_by_others
from fleet.lifecycle.launch import Launch, chips_taken
from fleet.lifecycle.replan import renewed
from fleet.lifecycle.specs import InstanceSpec, key_digest
from fleet.lifecycle.state import DeploymentState
from fleet.lifecycle.stop import stop_all
from fleet.plan import layout, make_plan
from fleet.plan.model import Plan
from fleet.playbook.hosts import hosts_of
from fleet.playbook.loader import load_playbook
from fleet.playbook.runner import Recap, run_plays
from fleet.prepare.check import check_both_stages, check_hosts_stage
from fleet.records import ProcessSpec, instance_of
from fleet.tasks.catalog import catalog
from fleet.tasks.lifecycle import changes_of, claimed, hand_over_claims, raise_worst, report_proof
from fleet.tasks.prepare import preparation_of
from fleet.tasks.rollout import Rollout

DOWN_HOOK_SECONDS = 600  # a hook that hangs must not keep the servers running


def _rollout(session: Session, plan: Plan, sites: DeploymentState, emit: Listener, **options: Any) -> Rollout:
    origin: dict[str, Any] = {"path": session.path, "bookmark": session.bookmark, "known_sites": sites}
    return Rollout(plan, sites.pool, emit, records.whoami(), **origin, **options)


def _planned(session: Session, emit: Listener, launching: bool, **options: Any) -> Rollout:
    plan = make_plan(session.inventory(emit))
    key = api_key(plan.inventory.api_key_env, needed=launching)
    sites = session.sites_to_launch(plan.inventory, plan.hosts, claiming=launching)
    return _rollout(session, plan, sites, emit, api_key=key, **options)


def up(session: Session, emit: Listener, down_on_failure: bool, **options: Any) -> Up:
    rollout = _planned(session, emit, launching=True, **options)
    plays = plays_of("up", rollout.plan.inventory)
    emit(Event("note", "layout", "\n".join(layout(rollout.plan))))
    try:
        with session.changing(rollout.sites):
            changed = perform(plays, rollout, rollout.plan.hosts)
    except FleetError:
        if down_on_failure and rollout.recorded:  # before that nothing was touched, and it may be a colleague's
            _down_after_failure(session, emit)
        raise
    steps = sum(step != "launch" for step, _ in changed)
    record = None if rollout.partial else rollout.sites.record
    return Up(record["endpoint"] if record else None, steps + len(rollout.touched), rollout.plan.model_name)


def _down_after_failure(session: Session, emit: Listener) -> None:
    try:
        down(session, emit, take_over=False, forget=False)
    except FleetError as error:
        emit(Event("warning", text=f"It could not be taken down: {error}"))


def plan(session: Session, emit: Listener, update: bool, only: Iterable[str]) -> list[Change]:
    rollout = _planned(session, emit, launching=True, update=update, only=tuple(only))
    changed = perform(plays_of("up", rollout.plan.inventory), rollout, rollout.plan.hosts, check=True)
    try:
        rollout.sites.check_owner(rollout.owner, take_over=False)
    except Refused as refusal:
        emit(Event("warning", text=str(refusal)))
    steps = [
        Change(event.subject, "prepare", tuple(event.text.splitlines())) for step, event in changed if step != "launch"
    ]
    return steps + changes_of(rollout, lock=False)[1]


def check(session: Session, emit: Listener) -> list[Finding]:
    rollout = _planned(session, emit, launching=False)
    claimed(rollout, lock=False)
    # A dry run of the preparation finds the images and containers that are already there.
    prepare = [play for play in plays_of("up", rollout.plan.inventory) if play.name == "prepare"]
    quiet = dataclasses.replace(rollout, emit=lambda _: None)
    try:
        perform(prepare, quiet, rollout.plan.hosts, check=True)
    except (Failed, Refused) as error:
        return [
            *check_hosts_stage(preparation_of(rollout, dry_run=True), rollout.surveys).findings,
            Finding("prepare", "error", error.message, error.fix, error.evidence),
        ]
    return check_both_stages(preparation_of(rollout, dry_run=True).with_runtimes(quiet.runtimes), rollout.surveys)


def down(session: Session, emit: Listener, take_over: bool, forget: bool) -> Down:
    sites = session.sites_as_launched()
    with session.changing(sites, longest=DOWN_HOOK_SECONDS):
        sites.survey(holder=records.whoami())
        try:
            sites.check_owner(records.whoami(), take_over)
        except Refused:
            if not forget:
                raise
            session.mark_down(sites)
            return Down(0)
        record = sites.record
        inventory, mistakes = inventory_for_down(sites, None if record is None or record["down"] else record, emit)
        rollout = _rollout(session, _no_processes(inventory), sites, emit, take_over=take_over)
        errors = {}
        plays = plays_of("down", inventory) if sites.surveys else []
        for play in plays:
            try:
                perform([play], rollout, list(sites.surveys))
            except FleetError as error:  # a hook that fails does not keep the servers running
                errors[play.name] = error
        if sites.errors and not forget:
            raise _unknown(sites)
        if forget or "down" not in errors:  # or it stays up, for the next `down` to finish
            if record:
                sites.store({**record, "down": True}, sites.surveys)
            session.mark_down(sites)
        raise_worst(list(errors.values()) or mistakes)
    return Down(len(rollout.touched))


def _no_processes(inventory: Inventory) -> Plan:
    return Plan(inventory.name, inventory, (), None, None)


def _unknown(sites: DeploymentState) -> Unreachable:
    return Unreachable(
        f"{sites.name} may still be running on {', '.join(sites.errors)}",
        evidence="\n".join(error.message for error in sites.errors.values()),
        fix="Run `fleet down` again when it answers. If it is gone for good, add --forget.",
    )


def restart(session: Session, emit: Listener, role: str, timeout: float | None, take_over: bool) -> Up:
    sites = session.sites_as_launched()
    with session.changing(sites):
        record = session.record_of(sites.survey(holder=records.whoami()))
        sites.check_owner(records.whoami(), take_over)
        units = _as_launched(sites, record, role)
        bare = _no_processes(Inventory(name=sites.name))
        rollout = _rollout(session, bare, sites, emit, timeout=timeout, api_key=api_key(record["api_key_env"]))
        _require_restartable(rollout, units)
        if record["owner"] != rollout.owner:
            raise_worst(sites.store({**record, "owner": rollout.owner, "serial": record["serial"] + 1}, sites.surveys))
            hand_over_claims(sites, rollout.owner)
        for unit in renewed(rollout, record, units):
            ranks = [seen for seen in sites.sightings if instance_of(seen.id) == unit.id]
            rollout.touched.update(seen.id for seen in ranks)
            raise_worst(stop_all(sites.pool, sites.name, ranks, emit))
            Launch(rollout, [unit], [unit.id]).run()
        if record["verify"] is not None and record["front"]:
            sites.survey(required=list(sites.surveys))
            emit(Event("note", text=f"A real request went through: {report_proof(rollout, record)}."))
    return Up(record["endpoint"], len(rollout.touched), record["model"])


def _require_restartable(rollout: Rollout, units: list[InstanceSpec]) -> None:
    """`restart` runs no checks, so it must not start with another key, or on chips that were taken after a crash."""
    sites, specs = rollout.sites, [spec for unit in units for spec in unit.specs]
    if {spec["settings"]["api key"] for spec in specs} - {"", key_digest(rollout.api_key, sites.name)}:
        raise BadInput("the API key is not the one that it was launched with", fix="`fleet up` changes it everywhere.")
    rollout.shared_chips = held_by_others(sites, specs)
    alive = {seen.id for seen in sites.sightings if seen.alive}
    for unit in units:
        for spec in unit.specs:
            if spec["id"] not in alive and (
                taken := rollout.shared_chips.get(spec["host"], set()) & set(spec["devices"])
            ):
                raise chips_taken(unit, spec["host"], taken)


def _as_launched(sites: DeploymentState, record: records.DeploymentRecord, role: str) -> list[InstanceSpec]:
    """The instances of a role (or the one named ROLE.N), from the specs and scripts on the hosts."""
    slots = [slot for slot in record["processes"] if role in (slot["role"], instance_of(slot["id"]))]
    if not slots:
        raise BadInput(
            f"{sites.name} has no role '{role}'", fix=suggest(role, (s["role"] for s in record["processes"]))
        )
    instances: dict[str, list[ProcessSpec]] = {}
    scripts = {}
    for slot in slots:
        if error := sites.errors.get(sites.via(slot["host"]) or ""):
            raise error
        seen = sites.sighting(slot)
        if record["down"] or not (seen and seen.spec):
            raise Failed(f"{slot['label']} on {slot['host']} is not up", fix="Start it with `fleet up`.")
        instances.setdefault(instance_of(slot["id"]), []).append({**seen.spec, "host": seen.via})
        scripts[seen.id] = sites.pool.link(seen.via).call("lifecycle.control.scripts", name=sites.name, process=seen.id)
    return [InstanceSpec(instance, specs, lambda spec: scripts[spec["id"]]) for instance, specs in instances.items()]


def run(session: Session, emit: Listener, playbook: Path, **options: Any) -> Recap:
    plays = load_playbook(playbook, catalog())
    inventory = session.inventory(emit)
    try:
        wanted = make_plan(inventory)
    except BadInput:
        if inventory.roles:
            raise
        wanted = _no_processes(inventory)  # its roles are only groups of hosts
    hosts = hosts_of(inventory)
    sites = session.sites_to_launch(inventory, wanted.hosts, claiming=False)
    for host, ssh in hosts.ssh.items():
        sites.pool.add(host, ssh)
    rollout = _rollout(session, wanted, sites, emit, api_key=api_key(inventory.api_key_env, needed=False))
    with session.changing(sites):
        return run_plays(plays, hosts, sites.pool, context=rollout if wanted.processes else None, emit=emit, **options)
