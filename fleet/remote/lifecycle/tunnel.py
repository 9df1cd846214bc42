"""The host's end of `fleet tunnel`: a connection to a process, whose bytes travel on the helper's channel."""

from __future__ import annotations

import select
import socket
from collections.abc import Iterator

from fleet.remote.channel.calls import Problem
from fleet.remote.lifecycle import readiness
from fleet.remote.lifecycle.attempt import latest
from fleet.remote.work import work

BLOCK_BYTES = 256 * 1024
CONNECT_SECONDS = 10

_connections: dict[str, socket.socket] = {}


@work("waiting for an answer from", limit=None, shows="process")
def connect(key: str, name: str, process: str, first: bytes) -> Iterator[bytes | None]:
    """Sends the `first` bytes, and yields an empty item when `send` may follow. Then it yields what comes back."""
    address, port = readiness.address_of(name, process), latest(name, process).spec.get("port")
    if not (address and port):
        raise Problem(f"{process} is not listening", "`fleet status` shows what is down.")
    with socket.create_connection((address, port), CONNECT_SECONDS) as connection:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _connections[key] = connection
        try:
            connection.sendall(first)
            yield b""
            readable = select.poll()
            readable.register(connection, select.POLLIN)
            while True:
                data = connection.recv(BLOCK_BYTES) if readable.poll(200) else None
                if data == b"":
                    return
                yield data
        except ConnectionError:
            return  # the client sees its connection end, as it would without a tunnel
        finally:
            del _connections[key]


@work("sending a request", limit=None)
def send(key: str, data: bytes) -> bool:
    """Empty data ends the client's half. False if the connection is gone."""
    try:
        if data:
            _connections[key].sendall(data)
        else:
            _connections[key].shutdown(socket.SHUT_WR)
    except (KeyError, OSError):
        return False
    return True
