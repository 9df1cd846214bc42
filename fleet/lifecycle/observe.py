"""The first step of a launch: see what runs, and fit the plan to the chips as they are."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.errors import BadInput, Refused, suggest
from fleet.events import Event, Listener
from fleet.lifecycle.chips import idle_chips
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.options import Options
from fleet.lifecycle.state import DeploymentState
from fleet.plan import layout, plan_around, wants_free
from fleet.plan.model import Plan
from fleet.records import role_of
from fleet.remote.types import ProcessRef
from fleet.ssh import Pool


@dataclass(frozen=True)
class Observed:
    state: DeploymentState
    plan: Plan | None  # with its final chips; None for `down`, which wants nothing to run
    locked: bool


def observe(hosts: DeploymentHosts, plan: Plan | None, options: Options, emit: Listener, lock: bool) -> Observed:
    """With `lock`, also make sure that the deployment is ours to change."""
    state = _survey(hosts, plan, options, lock)
    if plan is None:
        return Observed(state, None, lock)
    for host, error in state.errors.items():
        emit(Event("warning", host, f"{host} left the inventory, but may still run its part: {error.message}"))
    roles = [process.role for process in plan.processes] + [role_of(process.id) for process in state.processes]
    for role in options.only:
        if role not in roles:
            raise BadInput(f"--only {role}: no such role", fix=suggest(role, roles))
    fitted = _fit_to_chips(plan, state, hosts.pool)
    if layout(fitted) != layout(plan):
        emit(Event("note", "layout", "\n".join(["With the chips as they are now:", *layout(fitted)])))
    return Observed(state, fitted, lock)


def observe_again(hosts: DeploymentHosts, earlier: Observed, options: Options, lock: bool) -> Observed:
    """The plan stays as it is, since containers may have been prepared for its chips."""
    return Observed(_survey(hosts, earlier.plan, options, lock), earlier.plan, lock or earlier.locked)


def _survey(hosts: DeploymentHosts, plan: Plan | None, options: Options, lock: bool) -> DeploymentState:
    state = hosts.survey(lock_for=options.owner if lock else None, required=plan.hosts if plan else ())
    if lock:
        state.require_owner(options.owner, options.take_over)
    return state


def _fit_to_chips(plan: Plan, state: DeploymentState, pool: Pool) -> Plan:
    """Plan again, so that running instances keep their numbers and chips, and `devices: free` gets idle ones."""
    choosing = wants_free(plan.inventory)
    recorded = state.record["processes"] if state.record and (choosing or not state.record["down"]) else []
    launched: list[ProcessRef] = [{**process, "host": state.connection_name(process["host"])} for process in recorded]
    if not (choosing or launched):
        return plan

    def available(host: str) -> list[int]:
        idle = idle_chips(pool.link(host), plan.on(host)[0].hardware)
        if idle is None:
            raise Refused(f"{host}: cannot tell which chips are idle", fix="Name them instead of `devices: free`.")
        running = [process for process in state.processes if process.alive and process.host == host]
        ours = {chip for process in running for chip in process.devices}
        claimed = {chip for claim in state.surveys[host]["claims"] for chip in claim["devices"]}
        return sorted({*idle, *ours} - claimed)

    try:
        return plan_around(plan.inventory, launched, pool.all(choosing, available))
    except BadInput as error:  # the same inventory made a plan before, so the hosts are short of chips
        raise Refused(error.message, evidence=error.evidence, fix="`fleet ls` shows who holds the chips.") from None
