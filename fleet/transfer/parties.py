"""Who takes part in a transfer: one source, and its targets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from fleet.errors import FleetError
from fleet.remote.transfer.types import Joined, Joining
from fleet.ssh import Caller, Controller


@dataclass(frozen=True)
class Party:
    host: str
    caller: Caller
    address: str | None = None  # at which the other hosts reach it; None if it uses only the SSH channel


CONTROLLER = Party(Controller.host, Controller())


@dataclass(frozen=True)
class Source:
    party: Party
    size: int  # an estimate will do
    offer: Callable[[Joining], Joined]
    explain: Callable[[FleetError], FleetError] = lambda error: error  # a failure to read it


@dataclass(frozen=True)
class Target:
    party: Party
    accept: Callable[[Joining], Joined]
