"""The `warm` task: the hosts read the weights into their page cache while the other steps run."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack

from fleet.plan.model import BACK_ENDS
from fleet.prepare.preparation import Preparation
from fleet.prepare.weights.folders import path_on_host
from fleet.remote.prepare import page_cache
from fleet.ssh import Stream

SERVING_DELAY_SECONDS = 15  # an `up` that changes nothing has ended by then


def warm_weights(stack: ExitStack, preparation: Preparation, serving: Collection[str]) -> None:
    """It goes on until `stack` closes, and nothing waits for it. `serving` are the hosts on which an engine runs."""
    paths: dict[str, set[str]] = {}
    for process in preparation.plan.processes:
        if process.kind in BACK_ENDS and not process.existing_container and path_on_host(process).startswith("/"):
            paths.setdefault(process.host, set()).add(path_on_host(process))

    def start(host: str) -> Stream[None]:
        delay = SERVING_DELAY_SECONDS if host in serving else 0
        return preparation.pool.link(host).stream(page_cache.warm, sorted(paths[host]), delay)

    for stream in preparation.pool.all(paths, start).values():
        stack.enter_context(stream)
