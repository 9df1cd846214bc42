"""fleet watch."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.deployment.session import Session
from fleet.events import Listener
from fleet.lifecycle.options import Options


@dataclass(frozen=True)
class Watched:
    mended: list[str]


def watch(session: Session, options: Options, once: bool, emit: Listener) -> Watched:
    raise NotImplementedError
