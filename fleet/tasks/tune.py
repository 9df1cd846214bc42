"""The `tune` task: claims the inventory's governor and sysctls on one host, or gives them back."""

from __future__ import annotations

from fleet.errors import BadInput, Failed
from fleet.events import Event
from fleet.playbook.task import Call, Result, Task
from fleet.remote.tuning import GOVERNOR
from fleet.ssh import RemoteError, SudoPasswordRejected
from fleet.tasks.progress import outcome
from fleet.tasks.rollout import rollout_of


def run(call: Call) -> Result:
    rollout, state = rollout_of(call), call.args.get("state", "applied")
    if state not in ("applied", "restored"):
        raise BadInput(f"tune: there is no state '{state}'", fix="Use applied or restored.")
    wishes: dict[str, str] = {}
    if state == "applied" and rollout.plan.on(call.host):
        tuning = rollout.plan.inventory.tuning
        wishes = {**({GOVERNOR: tuning.governor} if tuning.governor else {}), **tuning.sysctl}
    changes = _tune(call, call.host, wishes)
    if state == "applied" and rollout.known_sites and [call.host] == rollout.plan.hosts[:1]:
        # No later `down` will visit the hosts that have left the inventory.
        surveys = rollout.known_sites.surveys
        kept = {surveys[host]["site"] for host in rollout.plan.hosts if host in surveys}
        for host in (host for host, survey in surveys.items() if survey["site"] not in kept):
            changes += [f"{change} on {host}" for change in _tune(call, host, {})]
    return outcome(call, changes)


def _tune(call: Call, host: str, wishes: dict[str, str]) -> list[str]:
    rollout = rollout_of(call)
    name, link = rollout.plan.name, rollout.pool.link(host)
    found = link.call("tuning.claim", name=name, wishes=wishes, check=call.check)
    if found["steps"] and not call.check:
        try:
            privileged = rollout.pool.link(host, become=found["needs_root"])
            found = privileged.call("tuning.settle", uid=found["uid"], name=name, wishes=wishes)
        except Failed as error:
            # A wish that was not granted must not stand in the way of a colleague's.
            ungranted = {step["knob"] for step in link.call("tuning.claim", name=name, wishes=wishes)["steps"]}
            link.call("tuning.claim", name=name, wishes={k: v for k, v in wishes.items() if k not in ungranted})
            if isinstance(error, RemoteError | SudoPasswordRejected) or ungranted & wishes.keys():
                raise _explained(host, sorted(ungranted), error) from None
            found = {"steps": [], "warnings": [*found["warnings"], _not_restored(sorted(ungranted), error)]}
        else:
            link.call("tuning.claim", name=name, wishes=wishes)
    for warning in found["warnings"]:
        call.emit(Event("warning", "tuning", f"{host}: {warning}", host))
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


TASK = Task(run, options=("state",))
