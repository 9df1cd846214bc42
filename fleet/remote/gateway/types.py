"""The shapes on the gateway's control socket. Only the controller imports this file at run time."""

from __future__ import annotations

from typing import TypedDict


class Upstream(TypedDict):
    name: str
    host: str
    port: int


class GatewayStatus(TypedDict):
    upstream: str | None  # the name of the one that gets new requests
    requests: dict[str, int]  # in flight, by upstream name; an upstream that has none is left out
