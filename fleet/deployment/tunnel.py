"""fleet tunnel: the endpoint on the controller's loopback. It needs no forwarding from sshd."""

from __future__ import annotations

import contextlib
import errno
import secrets
import socket
import sys
import threading
from urllib.parse import urlsplit

from fleet.deployment.session import Launched
from fleet.errors import BadInput, Failed, FleetError, Refused
from fleet.events import Event, Listener
from fleet.remote.lifecycle import tunnel as remote_tunnel
from fleet.remote.lifecycle.tunnel import BLOCK_BYTES
from fleet.ssh import Link, Stream

LOOPBACK = "127.0.0.1"
MAX_CONNECTIONS = 256
FIRST_BYTES_SECONDS = 60


class Tunnel:
    """It is open from the moment that it is made, until `close` or the end of its `with` block."""

    def __init__(self, launched: Launched, port: int | None, emit: Listener) -> None:
        client = launched.client(needs_key=False)
        self._pool, self._emit, self._name = launched.pool, emit, launched.state.name
        self._process, self._host = client.front["id"], launched.state.connection_name(client.front["host"])
        client.link_to(client.front)
        endpoint = urlsplit(launched.record["endpoint"] or "")
        self._listener = _listen(port, usual=endpoint.port or 0)
        self._connections: set[socket.socket] = set()
        self._dialling = threading.Lock()
        #: On the controller's loopback.
        self.port: int = self._listener.getsockname()[1]
        #: The endpoint, as the controller now reaches it.
        self.endpoint = endpoint._replace(netloc=f"{LOOPBACK}:{self.port}").geturl()
        self._is_closed = threading.Event()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def close(self) -> None:
        self._is_closed.set()
        self._accepting.join()
        for connection in self._connections.copy():
            _shut(connection)

    def __enter__(self) -> Tunnel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        with self._listener:
            self._listener.settimeout(0.1)  # on macOS, nothing else wakes an accept
            while not self._is_closed.is_set():
                try:
                    connection, _ = self._listener.accept()
                except TimeoutError:
                    continue
                except OSError:  # too many open files, or the client has gone already
                    self._is_closed.wait(0.1)
                    continue
                if len(self._connections) >= MAX_CONNECTIONS:
                    connection.close()
                    continue
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.settimeout(FIRST_BYTES_SECONDS)
                if first := connection.recv(BLOCK_BYTES):  # they go with the call, which saves a round trip
                    connection.settimeout(None)
                    self._relay(connection, first)
        except FleetError as error:
            if not self._is_closed.is_set():
                self._emit(Event("warning", text=f"A request did not get through: {error.message}", host=self._host))
        finally:
            _shut(connection)
            connection.close()
            self._connections.discard(connection)

    def _relay(self, connection: socket.socket, first: bytes) -> None:
        with self._dialling:
            self._pool.revive()  # a laptop sleeps, and wakes with its connections dead
            link = self._pool.link(self._host)
        key = secrets.token_hex(8)
        with link.stream(remote_tunnel.connect, key, self._name, self._process, first) as replies:
            next(replies, None)
            threading.Thread(target=_upload, args=(connection, link, key, replies), daemon=True).start()
            for data in replies:
                connection.sendall(data)


def _upload(connection: socket.socket, link: Link, key: str, replies: Stream[bytes]) -> None:
    try:
        while data := connection.recv(BLOCK_BYTES):
            if not link.call(remote_tunnel.send, key, data):
                return
        link.call(remote_tunnel.send, key, b"")
    except (OSError, FleetError):
        replies.close()  # so that the engine stops working for a client that has gone


def _listen(port: int | None, usual: int) -> socket.socket:
    """On the user's port, or else on the endpoint's own, or else on any."""
    if port is None:
        with contextlib.suppress(OSError):
            return _server(usual)
    if not 0 <= (port or 0) <= 65535:
        raise BadInput(f"--port {port}: there is no such port", fix="Give one from 1 to 65535, or 0 for any.")
    try:
        return _server(port or 0)
    except OSError as error:
        is_taken = error.errno == errno.EADDRINUSE
        problem = "is in use" if is_taken else f"cannot be opened: {errno.errorcode.get(error.errno or 0)}"
        raise (Refused if is_taken else Failed)(
            f"port {port} on the controller {problem}", fix="Give another --port."
        ) from None


def _server(port: int) -> socket.socket:
    with contextlib.ExitStack() as undo:
        server = undo.enter_context(socket.socket())
        # On macOS this option would take the port's loopback address away from a program that listens on all.
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform == "linux")
        server.bind((LOOPBACK, port))
        server.listen(MAX_CONNECTIONS)
        undo.pop_all()
    return server


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
