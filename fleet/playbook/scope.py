"""A task whose scope is the deployment acts on all of its hosts. A play that means only some of them is refused."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fleet.errors import BadInput
from fleet.playbook.model import Step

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


def require_same_condition(step: Step, chosen: Sequence[str], hosts: Sequence[str]) -> None:
    """`chosen` are the hosts on which its `when` holds."""
    if chosen and len(chosen) < len(hosts):
        raise _refused(step, f"its `when` holds only on {', '.join(chosen)}", "Give every host the same condition.")


def _refused(step: Step, problem: str, fix: str) -> BadInput:
    return BadInput(f"{step.where}: {step.action} acts on the whole deployment, and {problem}", fix=f"{fix} {_ROLES}")
