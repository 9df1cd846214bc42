"""The stand-ins' HTTP server and client."""

from __future__ import annotations

import contextlib
import http.client
import http.server
import json
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from . import host, life

EVENTS = "text/event-stream"


class Request(NamedTuple):
    method: str
    path: str
    body: Any = None
    authorization: str = ""
    id: str = ""
    dp_rank: int = 0


class Reply(NamedTuple):
    status: int = 200
    body: bytes = b""
    kind: str = "application/json"
    parts: Iterator[bytes] | None = None  # in place of the body, for a stream that is made as it is sent


def document(content: Any, status: int = 200) -> Reply:
    return Reply(status, json.dumps(content, ensure_ascii=False).encode(errors="replace"))


def error(status: int, message: str) -> Reply:
    return document({"error": {"message": message, "code": status}}, status)


NOT_FOUND = document({"detail": "Not Found"}, 404)
UNAUTHORIZED = document({"error": "Unauthorized"}, 401)


def token_seconds() -> float:
    return float(life.knob("TOKEN_SECONDS", "0"))


def _paced(reply: Reply) -> Iterator[bytes]:
    """A body in one part, or a stream's events one by one if tokens are to take time."""
    if reply.parts:
        yield from reply.parts
        return
    if reply.kind != EVENTS or not token_seconds():
        yield reply.body
        return
    for event in reply.body.split(b"\n\n")[:-1]:
        time.sleep(token_seconds())
        yield event + b"\n\n"


def serve(listener: socket.socket, app: Callable[[Request], Reply]) -> None:
    """Start to listen, and answer in the background."""

    class Handler(http.server.BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            try:
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                key, name = self.headers.get("Authorization", ""), self.headers.get("X-Request-Id") or uuid.uuid4().hex
                dp_rank = int(self.headers.get("X-data-parallel-rank", 0))
                reply = app(Request(self.command, self.path.split("?")[0], body, key, name, dp_rank))
            except (ValueError, LookupError, TypeError, AttributeError) as problem:
                reply = error(400, f"{type(problem).__name__}: {problem}")
            except OSError as problem:
                life.say(f"ERROR {type(problem).__name__}: {problem}")
                reply = error(500, str(problem))
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.kind)
            if not reply.parts:
                self.send_header("Content-Length", str(len(reply.body)))
            with contextlib.suppress(OSError):
                self.end_headers()
                for part in _paced(reply):
                    self.wfile.write(part)

        do_POST = do_GET

        def log_message(self, format: str, *args: Any) -> None:
            life.say(f"INFO:     {self.client_address[0]}:{self.client_address[1]} - {format % args}")

    server = http.server.ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    listener.listen(1024)
    threading.Thread(target=server.serve_forever, args=(5,), daemon=True).start()


def call(url: str, request: Request) -> Reply:
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection(*host.split(url))))
        connection.sock = host.dial(*host.split(url))
        body = json.dumps(request.body) if request.method == "POST" else None
        headers = {"Authorization": request.authorization, "X-Request-Id": request.id}
        connection.request(request.method, request.path, body, headers)
        response = connection.getresponse()
        kind = response.getheader("Content-Type", "")
        if kind == EVENTS and response.length is None:
            return Reply(response.status, b"", kind, _passed_on(response, stack.pop_all()))
        return Reply(response.status, response.read(), kind)


def _passed_on(response: http.client.HTTPResponse, connection: contextlib.ExitStack) -> Iterator[bytes]:
    """If the server dies, the stream just ends, as it does behind the real proxies."""
    with connection, response, contextlib.suppress(OSError, http.client.HTTPException):
        yield from iter(response.read1, b"")


def fetch(url: str, request: Request) -> Any:
    """The JSON of a reply that has to succeed."""
    reply = call(url, request)
    if reply.status != 200:
        raise ConnectionError(f"{url}{request.path} answered {reply.status}: {reply.body.decode(errors='replace')}")
    return json.loads(reply.body or "{}")
