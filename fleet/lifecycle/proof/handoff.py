"""Send one request along a route, as the connector's own proxy would."""

from __future__ import annotations

import random
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import as_completed
from typing import Any, TypeVar

from fleet.lifecycle.client import COMPLETIONS, Client, long_prompt, parsed, problem_with
from fleet.lifecycle.proof.routes import Protocol, Route, Server, bootstrap_port
from fleet.records import instance_of
from fleet.remote.logs import kv_proof
from fleet.ssh.threads import in_background

T = TypeVar("T")


def send(protocol: Protocol, client: Client, route: Route, timeout: float) -> str | None:
    """The request's id, or None if prefill kept no cache for it."""
    request = _Request(client, timeout)
    if protocol == "push":
        _push(request, route)
    elif protocol == "bootstrap":
        _bootstrap(request, route)
    elif not _pull(request, route):
        return None
    return request.id


def _pull(request: _Request, route: Route) -> bool:
    """Prefill says where the cache is, and decode reads it from there."""
    unknown = dict.fromkeys(("remote_engine_id", "remote_block_ids", "remote_host", "remote_port"))
    asked = {"do_remote_decode": True, "do_remote_prefill": False, **unknown}
    offer = request.post(route.prefill, {"kv_transfer_params": asked}, tokens=1).get("kv_transfer_params")
    request.post(route.decode, {"kv_transfer_params": offer})
    return bool(offer)


def _push(request: _Request, route: Route) -> None:
    """Decode calls back to say where the cache should go, and prefill writes it there."""
    decode = route.decode.spec
    hosts = {
        process["host"]
        for process in request.client.record["processes"]
        if instance_of(process["id"]) == instance_of(decode["id"])
    }
    # Each data-parallel rank calls from its own host.
    listener = request.client.link_to(decode).stream(
        kv_proof.metaserver, address=decode["address"], for_others=len(hosts) > 1
    )
    with listener as callback:
        asked = {"do_remote_decode": False, "do_remote_prefill": True, "metaserver": next(callback)["url"]}
        together(
            lambda: request.post(route.decode, {"kv_transfer_params": asked}),
            lambda: request.post(route.prefill, {"kv_transfer_params": next(callback)["params"]}, tokens=1),
        )


def _bootstrap(request: _Request, route: Route) -> None:
    """SGLang: both get the request at once, and meet in a room on prefill's bootstrap server."""
    prefill = route.prefill.spec
    room = {
        "bootstrap_host": prefill["address"],
        "bootstrap_port": bootstrap_port(prefill),
        "bootstrap_room": random.getrandbits(63),
    }
    together(lambda: request.post(route.prefill, room), lambda: request.post(route.decode, room))


class _Request:
    """One prompt under one id. The layerwise connector matches the two halves by that id."""

    def __init__(self, client: Client, timeout: float) -> None:
        self.client, self.timeout = client, timeout
        self.id, self.prompt = f"fleet-{uuid.uuid4().hex}", long_prompt()

    def post(self, server: Server, fields: Mapping[str, object], tokens: int = 2) -> dict[str, object]:
        headers = {"X-Request-Id": self.id}
        if server.dp_rank is not None:
            headers["X-data-parallel-rank"] = str(server.dp_rank)
        body = {"prompt": self.prompt, "max_tokens": tokens, "min_tokens": tokens, "stream": False, **fields}
        reply = self.client.fetch(server.spec, COMPLETIONS, self.client.with_model(body), self.timeout, headers)
        document = parsed(reply["body"])
        # One or two tokens may decode to no text, which is not a failure.
        if problem := problem_with(reply, "a choice" if _finished(document) else ""):
            raise self.client.failure(server.spec, COMPLETIONS, problem, reply["body"].decode(errors="replace"))
        return dict(document)


def _finished(document: Any) -> bool:
    try:
        return document["choices"][0]["finish_reason"] not in ("abort", "error")
    except (LookupError, TypeError):
        return False


def together(*calls: Callable[[], T]) -> list[T]:
    """Raises the first failure at once, since the other calls may then wait for ever."""
    futures = [in_background(call) for call in calls]
    for future in as_completed(futures):
        future.result()
    return [future.result() for future in futures]
