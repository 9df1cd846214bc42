"""fleet history: the revisions that the hosts keep."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.deployment.session import Session
from fleet.errors import raise_worst
from fleet.events import Event
from fleet.lifecycle.changes import Change
from fleet.lifecycle.revisions.history import History


@dataclass(frozen=True)
class Revision:
    revision: int
    time: float  # seconds since 1970, by the clock of the controller that launched it
    owner: str
    verified: bool  # it answered a real request
    ready: bool  # all its processes became ready
    current: bool  # the deployment is up, and should run this one
    changes: list[Change]  # since the revision that was current before it
    commits: dict[str, str]  # by fork
    images: list[str]
    restores: int | None  # for a rollback: the revision that it went back to
    trial: bool = False  # a sweep launched it, only to measure it


def history(session: Session) -> list[Revision]:
    launched = session.launched()
    state = launched.state
    if not state.surveys:
        raise_worst(state.errors.values())
    for host, error in state.errors.items():
        session.listener(Event("warning", host, f"{error.message}\nThis history comes from the other hosts."))
    kept = History(launched.pool, state)
    return [
        Revision(
            revision=number,
            time=summary["time"],
            owner=summary["owner"],
            verified=summary["outcome"] == "verified",
            ready=summary["outcome"] != "launched",
            current=number == kept.current_number and not launched.record["down"],
            changes=[Change(one["subject"], one["action"], tuple(one["reasons"])) for one in summary["changes"]],
            commits=summary["commits"],
            images=summary["images"],
            restores=summary["restores"],
            trial=summary.get("trial", False),
        )
        for number, summary in kept.summaries.items()
    ]
