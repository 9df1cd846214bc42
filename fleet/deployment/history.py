"""fleet history."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.deployment.session import Session


@dataclass(frozen=True)
class Revision:
    revision: int


def history(session: Session) -> list[Revision]:
    raise NotImplementedError
