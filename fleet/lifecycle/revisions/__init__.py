"""Revisions: what each change launched, kept on the hosts so that it can be launched again."""

from __future__ import annotations

from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.revisions.history import History
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState
from fleet.ssh import Pool


def current_instances(pool: Pool, state: DeploymentState) -> list[InstanceSpec]:
    """What should run: the instances of the record's revision, under their connection names."""
    current = History(pool, state).current
    return current.instances if current else stored_instances(pool, state)
