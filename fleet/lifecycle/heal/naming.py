"""Name a process that hangs, for the verbs that look only once: `up`, `status --probe` and `diagnose`."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from fleet.errors import Failed
from fleet.lifecycle.client import Client
from fleet.lifecycle.heal.hangs import FROZEN_SECONDS, Hang, find_frozen, find_hangs, read_vitals
from fleet.lifecycle.proof import TransferFailed
from fleet.ssh.threads import in_background

T = TypeVar("T")

PROBE_SECONDS = 10


def hangs_now(client: Client) -> list[Hang]:
    """The most certain comes first. One look cannot tell a hang from a long prefill, unless a signal caused it."""
    hangs, _ = find_hangs(client, read_vitals(client.pool, client.state), PROBE_SECONDS, {}, 0)
    return sorted(hangs, key=lambda hang: not hang.certain)


def advice_for(hang: Hang) -> str:
    restart = f"`fleet restart {hang.spec['role'] if hang.spec['kind'] == 'proxy' else hang.instance}` starts it again"
    if hang.certain:
        return f"{restart}, and `fleet watch` does so by itself."
    return f"A very long prompt looks the same. If it lasts, {restart}."


def blaming_hangs(client: Client, timeout: float, proof: Callable[[], T]) -> T:
    """Run a proof. If it gets no answer, blame the engine that hangs, and not the proxy that waits for it."""
    began, running = time.monotonic(), in_background(proof)
    while not wait([running], FROZEN_SECONDS).done:
        vitals = read_vitals(client.pool, client.state)
        _require_links(client)
        if frozen := find_frozen(client, vitals):
            raise _failure(frozen)
    try:
        return running.result()
    except TransferFailed:
        raise
    except Failed as error:
        _require_links(client)
        if time.monotonic() - began >= timeout and (hangs := hangs_now(client)):
            raise _failure(hangs, f"The request failed: {error.message}") from None
        raise


def _require_links(client: Client) -> None:
    """A proxy may wait for ever for a server on a host that has gone silent."""
    hosts = {client.state.connection_name(process["host"]) for process in client.record["processes"]}
    for host in hosts & client.state.surveys.keys():
        client.pool.link(host).raise_if_lost()


def _failure(hangs: list[Hang], seen: str = "") -> Failed:
    first, *others = hangs
    return Failed(str(first), evidence="\n".join(filter(None, [*map(str, others), seen])), fix=advice_for(first))
