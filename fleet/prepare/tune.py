"""The `tune` task: sets the inventory's governor and sysctls on one host, or restores them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet.errors import Failed
from fleet.events import Event, Listener
from fleet.inventory import Inventory
from fleet.plan.model import Plan
from fleet.remote.prepare.tuning import GOVERNOR, apply_request, record_request
from fleet.ssh import Pool, RemoteError, SudoPasswordRejected

if TYPE_CHECKING:
    from fleet.remote.prepare.types import TuningNeeded, TuningOutcome, TuningStep


@dataclass(frozen=True)
class Tuning:
    """It needs no plan, since `down` has none."""

    pool: Pool
    name: str  # of the deployment
    emit: Listener
    dry_run: bool


def wanted_on(plan: Plan, host: str) -> dict[str, str]:
    return knobs_of(plan.inventory) if plan.on(host) else {}


def knobs_of(inventory: Inventory) -> dict[str, str]:
    tuning = inventory.tuning
    governor = {GOVERNOR: tuning.governor} if tuning.governor else {}
    return {**governor, **tuning.sysctl}


def tune_host(tuning: Tuning, host: str, wanted: dict[str, str]) -> list[str]:
    """Returns the changes. The knobs that the deployment had set and no longer wants are restored."""
    link = tuning.pool.link(host)
    needed = link.call(record_request, name=tuning.name, wanted=wanted, check=tuning.dry_run)
    outcome: TuningOutcome = needed
    if needed["steps"] and not tuning.dry_run:
        outcome = _apply(tuning, host, wanted, needed)
    for warning in outcome["warnings"]:
        tuning.emit(Event("warning", "tuning", f"{host}: {warning}", host))
    return [_described(step) for step in outcome["steps"]]


def _apply(tuning: Tuning, host: str, wanted: dict[str, str], needed: TuningNeeded) -> TuningOutcome:
    name, link = tuning.name, tuning.pool.link(host)
    try:
        privileged = tuning.pool.link(host, become=needed["needs_root"])
        outcome = privileged.call(apply_request, uid=needed["uid"], name=name, wanted=wanted)
    except Failed as error:
        # Withdraw the request for each knob that was not set, so that it does not block a colleague's.
        undone = {step["knob"] for step in link.call(record_request, name=name, wanted=wanted)["steps"]}
        granted = {knob: value for knob, value in wanted.items() if knob not in undone}
        link.call(record_request, name=name, wanted=granted)
        if isinstance(error, RemoteError | SudoPasswordRejected) or granted != wanted:
            raise _explained(host, sorted(undone), error) from None
        return {"steps": [], "warnings": [*needed["warnings"], _not_restored(sorted(undone), error)]}
    link.call(record_request, name=name, wanted=wanted)  # This drops the restored knobs from the request.
    return outcome


def _described(step: TuningStep) -> str:
    return f"set {step['knob']} to {step['value']}" if step["value"] else f"restore {step['knob']}"


def _not_restored(knobs: list[str], error: Failed) -> str:
    return (
        f"restoring {', '.join(knobs)} needs root, so it stays tuned ({error.message}).\n"
        "The next `fleet up` or `fleet down` that has root on this host restores it."
    )


def _explained(host: str, knobs: list[str], error: Failed) -> Failed:
    if isinstance(error, RemoteError):
        return Failed(
            f"{host}: tuning failed", evidence=error.reason, fix="Correct the value, or leave it out of `tuning`."
        )
    return Failed(
        f"{host}: changing {', '.join(knobs)} needs root",
        evidence=error.message,
        fix=f"{error.fix}\nOr leave `tuning` out: --set tuning=null".strip(),
    )
