"""fleet rollback."""

from __future__ import annotations

from fleet.deployment.results import Up
from fleet.deployment.session import Session
from fleet.events import Listener
from fleet.lifecycle.options import Options


def rollback(session: Session, number: int | None, options: Options, emit: Listener) -> Up:
    raise NotImplementedError
