"""How the revisions relate to what runs."""

from __future__ import annotations

from collections.abc import Sequence

from fleet.errors import FleetError
from fleet.events import Event, Listener
from fleet.lifecycle.changes import ChangeSet
from fleet.lifecycle.compare import outdated
from fleet.lifecycle.revisions.history import History
from fleet.lifecycle.revisions.launch import Launch, without_unused_proxies
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState
from fleet.lifecycle.verify import first_not_ready
from fleet.remote.revisions.types import Outcome
from fleet.ssh import Pool


def instances_after(
    changes: ChangeSet, wanted: Sequence[InstanceSpec], attempts: Sequence[InstanceSpec], current: Launch | None
) -> list[InstanceSpec]:
    """What should run once this change set is applied. The roles that --only holds back stay as they were launched."""
    state = changes.state
    held = {change.subject.rpartition(".")[0] for change in changes.held_back}
    if not held:
        return list(wanted)
    is_up = state.record is not None and not state.record["down"]
    before = [instance for instance in current.instances if _role(instance) in held] if current and is_up else []
    # After an interrupted change, a role may run otherwise than its revision says. Then its attempts tell the truth.
    differing = {change.subject.rpartition(".")[0] for change in outdated(before, state)} & held
    alive = {process.instance for process in state.processes if process.alive}
    attempts = without_unused_proxies(attempts, state)
    instances = [
        *(instance for instance in wanted if _role(instance) not in held),
        *(instance for instance in before if _role(instance) not in differing),
        *(instance for instance in attempts if _role(instance) in differing and instance.id in alive),
    ]
    order = {_role(instance): instance.specs[0]["order"] for instance in [*instances, *wanted]}
    return sorted(instances, key=lambda instance: order[_role(instance)])


def _role(instance: InstanceSpec) -> str:
    return instance.specs[0]["role"]


def note_outcome(pool: Pool, state: DeploymentState, outcome: Outcome, emit: Listener) -> None:
    """Mark the current revision, if it is what runs and all of it is ready. A failure to do so fails no launch."""
    if state.record is None or first_not_ready(state, state.record):
        return
    try:
        history = History(pool, state)
        if history.current and not outdated(history.current.instances, state):
            history.mark_current(outcome)
    except FleetError as error:
        emit(Event("warning", text=f"The history could not note that this revision is {outcome}: {error.message}"))
