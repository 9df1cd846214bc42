"""Talk to a running gateway: one line of JSON each way, over its private Unix socket."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from typing import TYPE_CHECKING, Iterator

if TYPE_CHECKING:
    from fleet.remote.gateway.types import GatewayStatus, Upstream

TIMEOUT_SECONDS = 10
LINE_BYTES = 65536


def switch(path: str, upstream: Upstream | None) -> GatewayStatus:
    """From now on requests go to `upstream`, or get 503. The result counts every earlier one that is still open."""
    return _call(path, {"switch": upstream})


def status(path: str) -> GatewayStatus:
    return _call(path, {})


@contextlib.contextmanager
def short_address(path: str) -> Iterator[str]:
    """A socket's address holds only 108 bytes, so name its folder by a descriptor."""
    folder = os.open(os.path.dirname(path) or ".", os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def _call(path: str, command: dict[str, object]) -> GatewayStatus:
    with socket.socket(socket.AF_UNIX) as gateway, short_address(path) as address:
        gateway.settimeout(TIMEOUT_SECONDS)
        gateway.connect(address)
        gateway.sendall(json.dumps(command).encode() + b"\n")
        with gateway.makefile("rb") as replies:
            line = replies.readline(LINE_BYTES)
    if not line.endswith(b"\n"):
        raise ConnectionError("the gateway closed its control socket without an answer")
    reply = json.loads(line)
    if "error" in reply:
        raise ValueError(reply["error"])
    return {"upstream": reply["upstream"], "requests": reply["requests"]}
