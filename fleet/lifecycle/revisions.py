"""The revisions that the hosts keep."""

from __future__ import annotations

from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState
from fleet.ssh import Pool


def current_instances(pool: Pool, state: DeploymentState) -> list[InstanceSpec]:
    """What should run: the instances of the record's revision, under their connection names."""
    return stored_instances(pool, state)
