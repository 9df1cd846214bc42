"""Ask a deployment's gateway on this host where it sends requests, and tell it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleet.remote.gateway import control
from fleet.remote.lifecycle.attempt import Attempt, latest
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.gateway.types import GatewayStatus, Upstream


def status_of(gateway: Attempt) -> GatewayStatus:
    """Raises OSError if it does not answer."""
    return control.status(gateway.path("control"))


@work("asking the gateway")
def status(name: str, gateway: str) -> GatewayStatus:
    attempt = latest(name, gateway)
    return status_of(attempt) if attempt.running else {"upstream": None, "requests": {}}


@work("switching the gateway")
def switch(name: str, gateway: str, upstream: Upstream | None) -> None:
    control.switch(latest(name, gateway).path("control"), upstream)
