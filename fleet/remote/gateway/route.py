"""Which upstream gets new requests, how many each has open, and the control socket's commands for both."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from typing import TYPE_CHECKING, Any, Iterator

from fleet.remote.gateway import control, log
from fleet.remote.gateway.connection import Connection
from fleet.remote.gateway.errors import unavailable

if TYPE_CHECKING:
    from fleet.remote.gateway.types import GatewayStatus, Upstream


class Route:
    def __init__(self, most_requests: int) -> None:
        self.most_requests = most_requests
        self.upstream: Upstream | None = None
        self.requests: Counter[str] = Counter()

    @contextlib.contextmanager
    def pick(self) -> Iterator[Upstream]:
        """Picks and counts in one step of the event loop, so no switch can come between the two."""
        upstream = self.upstream
        if not upstream:
            raise unavailable("there is no upstream")
        if sum(self.requests.values()) >= self.most_requests:
            raise unavailable(f"{self.most_requests} requests are open, which is the limit")
        name = upstream["name"]
        self.requests[name] += 1
        try:
            yield upstream
        finally:
            self.requests[name] -= 1
            if not self.requests[name]:
                del self.requests[name]

    def switch(self, upstream: Upstream | None) -> None:
        if upstream != self.upstream:
            to = "{name} at {host} port {port}".format(**upstream) if upstream else "no upstream"
            log.say(f"switched to {to}; {sum(self.requests.values())} earlier requests are open")
        self.upstream = upstream

    def status(self) -> GatewayStatus:
        return {"upstream": self.upstream["name"] if self.upstream else None, "requests": dict(self.requests)}


async def answer_control(caller: Connection, route: Route) -> None:
    while not caller.unread.endswith(b"\n"):
        if len(caller.unread) > control.LINE_BYTES or not await caller.read_ahead(control.TIMEOUT_SECONDS):
            return
    # A caller that gave up while this process was frozen has reported a failure. Its switch must not happen now.
    if caller.has_closed():
        return
    reply: object
    try:
        command = json.loads(caller.unread)
        if "switch" in command:
            route.switch(_checked(command["switch"]))
        reply = route.status()
    except (ValueError, TypeError, KeyError):
        reply = {"error": "the gateway did not understand the command; an upstream has a name, a host and a port"}
    await caller.send(json.dumps(reply).encode() + b"\n")


def _checked(upstream: Any) -> Upstream | None:
    if upstream is None:
        return None
    name, host, port = upstream["name"], upstream["host"], upstream["port"]
    if not (isinstance(name, str) and isinstance(host, str) and isinstance(port, int) and 0 < port < 65536):
        raise ValueError
    host.encode("idna")  # raises what getaddrinfo would raise for each request
    return {"name": name, "host": host, "port": port}
