"""The `weights` task: brings what `model.source` names to `model.path`, so that it leaves its source only once."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from fleet.prepare.container import inspect_existing
from fleet.prepare.preparation import Preparation, Prepared
from fleet.prepare.weights.copy import copy_weights
from fleet.prepare.weights.folders import groups_of
from fleet.prepare.weights.hub import fill_from_hub
from fleet.records import WEIGHTS


def provide_weights(preparation: Preparation) -> Prepared | None:
    """None if no model has a source."""
    processes = [p for p in preparation.plan.processes if p.model and p.model.source and p.kind != "proxy"]
    if not processes:
        return None
    runtimes = inspect_existing(preparation)
    preparation, changes = preparation.with_runtimes(runtimes), []
    with closing(groups_of(preparation, processes)) as groups:
        for group in groups:
            if group.hub:
                changes += fill_from_hub(preparation, group)
                continue
            copied, version = copy_weights(preparation, group)
            changes += copied
            if not version:
                continue
            for process in group.processes:
                runtime = preparation.runtime(process)
                runtimes[process.id] = replace(runtime, identity={**runtime.identity, WEIGHTS: version})
    return Prepared(runtimes, changes)
