"""The engines that run, and get no requests from the gateway. Pure."""

from __future__ import annotations

from fleet.lifecycle.state import DeploymentState


def left_out(state: DeploymentState) -> list[str]:
    """The ready instances that the gateway's proxy does not have. Empty if there is no such proxy."""
    proxy = state.routed_proxy
    if not (proxy and proxy.spec):
        return []
    from fleet.plan.model import BACK_ENDS  # a plain status starts quicker without the plan

    engines = [process for process in state.processes if process.alive and process.kind in BACK_ENDS]
    others = {*proxy.spec["behind"]["back_ends"], *(one.instance for one in engines if one.state != "ready")}
    return sorted({process.instance for process in engines} - others)
