"""The host's part in proving that KV moves: what an engine logs meanwhile, and the layerwise connector's callback."""

from __future__ import annotations

import http.server
import json
import os
import re
import socket
import socketserver
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleet.remote.lifecycle.attempt import latest
from fleet.remote.logs import logfile
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import Callback, LogMatches

LINE_BYTES = 2000


@work("reading the logs of", shows="process")
def log_end(name: str, process: str) -> int:
    return logfile.end(latest(name, process).folder)


@work("reading the logs of", shows="process")
def first_matches(name: str, process: str, offset: int, patterns: dict[str, str]) -> LogMatches:
    """The first line after `offset` that each pattern matches, and the offset at which to go on."""
    folder = latest(name, process).folder
    end = logfile.end(folder)
    found: dict[str, bytes] = {}
    while offset < end:
        start, data = logfile.read(folder, offset)
        for key, pattern in patterns.items():
            match = re.search(pattern.encode(), data)
            if match and key not in found:
                begin = data.rfind(b"\n", 0, match.start()) + 1
                found[key] = data[begin:].partition(b"\n")[0][:LINE_BYTES]
        whole = data.rfind(b"\n") + 1
        if not whole and len(data) < logfile.BLOCK:
            break  # the rest of this line is still being written
        offset = start + (whole or len(data))
    return {"offset": offset, "lines": found}


@work("waiting for the engine to call back")
def metaserver(address: str, for_others: bool) -> Iterator[Callback | None]:
    """Take the place of a layerwise proxy for one request. Yields its `url`, then the `params` that decode posts.

    It listens on loopback, unless it is also `for_others`: ranks on other hosts, which call this one at `address`.
    """
    posted: list[object] = []
    path = f"/{os.urandom(16).hex()}"
    if address.startswith("127."):
        bound = address
    elif for_others:
        bound = ""
    else:
        bound = address = "127.0.0.1"

    class Handler(http.server.BaseHTTPRequestHandler):
        timeout = 5

        def do_POST(self) -> None:
            body = self.rfile.read(min(int(self.headers["Content-Length"]), 2**20))
            if self.path == path:
                posted.append(json.loads(body))
            self.send_response(200 if posted else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

    class Server(socketserver.TCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        timeout = 0.5

    with Server((bound, 0), Handler) as server:
        host = f"[{address}]" if ":" in address else address
        yield {"url": f"http://{host}:{server.server_address[1]}{path}"}
        while not posted:
            server.handle_request()
            yield None
    yield {"params": posted[0]}
