"""The `tune` task: claims the inventory's governor and sysctls on one host, or gives them back."""

from __future__ import annotations

from fleet.errors import Failed
from fleet.events import Event
from fleet.plan.model import Plan
from fleet.prepare.preparation import Preparation
from fleet.remote.prepare.tuning import GOVERNOR
from fleet.ssh import RemoteError, SudoPasswordRejected


def wanted_on(plan: Plan, host: str) -> dict[str, str]:
    if not plan.on(host):
        return {}
    tuning = plan.inventory.tuning
    return {**({GOVERNOR: tuning.governor} if tuning.governor else {}), **tuning.sysctl}


def tune_host(preparation: Preparation, host: str, wishes: dict[str, str]) -> list[str]:
    name, link = preparation.plan.name, preparation.pool.link(host)
    found = link.call("prepare.tuning.claim", name=name, wishes=wishes, check=preparation.dry_run)
    if found["steps"] and not preparation.dry_run:
        try:
            privileged = preparation.pool.link(host, become=found["needs_root"])
            found = privileged.call("prepare.tuning.settle", uid=found["uid"], name=name, wishes=wishes)
        except Failed as error:
            # A wish that was not granted must not stand in the way of a colleague's.
            ungranted = {step["knob"] for step in link.call("prepare.tuning.claim", name=name, wishes=wishes)["steps"]}
            link.call("prepare.tuning.claim", name=name, wishes={k: v for k, v in wishes.items() if k not in ungranted})
            if isinstance(error, RemoteError | SudoPasswordRejected) or ungranted & wishes.keys():
                raise _explained(host, sorted(ungranted), error) from None
            found = {"steps": [], "warnings": [*found["warnings"], _not_restored(sorted(ungranted), error)]}
        else:
            link.call("prepare.tuning.claim", name=name, wishes=wishes)
    for warning in found["warnings"]:
        preparation.emit(Event("warning", "tuning", f"{host}: {warning}", host))
    return [f"set {s['knob']} to {s['value']}" if s["value"] else f"restore {s['knob']}" for s in found["steps"]]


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
