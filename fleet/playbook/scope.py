"""A task whose scope is the deployment acts on all of its hosts. A play that means only some of them is refused."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from fleet.errors import BadInput, Failed
from fleet.playbook.model import Step
from fleet.playbook.templating import Scope, holds

_CONTROLLER = ("localhost", "127.0.0.1")
_ROLES = "To act on a part of it, name roles: `fleet up --only ROLE` or `fleet restart ROLE`."


def changes_deployment(step: Step) -> bool:
    return step.task is not None and step.task.scope == "deployment" and not step.task.read_only


def require_whole(step: Step, matched: Sequence[str], batch_count: int, deployment: Collection[str]) -> None:
    """`matched` are the play's hosts, after --limit. A play on the controller alone leaves no host out."""
    left_out = [host for host in deployment if host not in matched]
    if left_out and not set(matched) <= set(_CONTROLLER):
        raise _refused(step, f"this play leaves out {', '.join(left_out)}", "Use `hosts: all` and no --limit.")
    if batch_count > 1:
        raise _refused(step, "`serial` would run it once for each batch", "Move it to a play without `serial`.")
    if step.settings.delegate_to not in (None, *_CONTROLLER):
        raise _refused(step, "cannot be delegated", "Remove `delegate_to`.")


def host_to_run_on(step: Step, scopes: Mapping[str, Scope]) -> str:
    """The first host on which the task's `when` holds. If there is none, any host will skip it."""
    hosts = list(scopes)
    if len(hosts) == 1:
        return hosts[0]
    try:
        chosen = [host for host in hosts if all(holds(condition, scopes[host]) for condition in step.settings.when)]
    except Failed as error:  # it uses a loop's item, or a variable that some host lacks
        problem = f"its `when` cannot be worked out for every host ({error.message})"
        raise _refused(step, problem, "With `run_once`, the first host decides.") from None
    if changes_deployment(step) and chosen and chosen != hosts:
        raise _refused(step, f"its `when` holds only on {', '.join(chosen)}", "Give every host the same condition.")
    return chosen[0] if chosen else hosts[0]


def _refused(step: Step, problem: str, fix: str) -> BadInput:
    return BadInput(f"{step.where}: {step.action} acts on the whole deployment, and {problem}", fix=f"{fix} {_ROLES}")
