"""Chunks from host to host, over TLS.

The certificate and the secret are made for one transfer, and reach the hosts over SSH. The asker trusts that
certificate alone, and the supplier reads nothing but the secret until it has checked it.
"""

from __future__ import annotations

import contextlib
import functools
import hmac
import socket
import ssl
import tempfile
import threading

from fleet.remote.channel import calls, frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.transfer.chunks import Supplier
    from fleet.remote.transfer.types import Address, Answer, Ask, Credentials

CONNECT_SECONDS = 3
SILENCE_SECONDS = 15
MAX_CONNECTIONS = 256
_RECORD_BYTES = 16 * 1024  # one read of TLS gives no more


class PeerFailed(Exception):
    pass


class Listener:
    def __init__(self, address: str, credentials: Credentials, supplier: Supplier) -> None:
        self._secret, self._supplier = credentials["secret"], supplier
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w") as file:  # ssl reads a key only from a file
            file.write(credentials["key"] + credentials["certificate"])
            file.flush()
            self._context.load_cert_chain(file.name)
        family, kind, _, _, bound = socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM)[0]
        if str(bound[0]).startswith("127.") and bound[0] != address:
            raise OSError("Debian gives a host's own name a loopback address, which is of no use to others")
        with contextlib.ExitStack() as undo:
            self._socket = undo.enter_context(socket.socket(family, kind))
            self._socket.bind(bound)
            self._socket.listen(MAX_CONNECTIONS)
            undo.pop_all()
        host, port = self._socket.getsockname()[:2]
        self.address: Address = {"host": host, "port": port}
        self._connections: set[ssl.SSLSocket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for each in (self._socket, *self._connections.copy()):
            _shut(each)

    def _accept(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            while True:
                plain, _ = self._socket.accept()
                with plain, contextlib.suppress(OSError):
                    if len(self._connections) < MAX_CONNECTIONS:
                        _tune(plain)
                        connection = self._context.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
                        self._connections.add(connection)
                        threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: ssl.SSLSocket) -> None:
        try:
            with connection, contextlib.suppress(OSError, ValueError):
                connection.do_handshake()
                if not hmac.compare_digest(connection.recv(len(self._secret)), self._secret):
                    return
                connection.settimeout(None)  # the asker may be reading its own disk for a long time
                for _, _, (asker, asks), _ in frames.decode(lambda: connection.recv(_RECORD_BYTES)):
                    connection.sendall(calls.reply(0, functools.partial(self._supplier.answer, asker, asks)))
        finally:
            self._connections.discard(connection)


class Peer:
    """One connection to a supplier."""

    def __init__(self, address: Address, credentials: Credentials, asker: str) -> None:
        self._asker = asker
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(cadata=credentials["certificate"])
        try:
            with socket.create_connection((address["host"], address["port"]), CONNECT_SECONDS) as plain:
                _tune(plain)
                self._socket = context.wrap_socket(plain)
            self._socket.sendall(credentials["secret"])
        except OSError as error:
            raise PeerFailed(_reason(error)) from None
        self._frames = frames.decode(lambda: self._socket.recv(_RECORD_BYTES))

    def answer(self, asks: list[Ask]) -> list[Answer]:
        try:
            self._socket.sendall(frames.encode(frames.CALL, 0, [self._asker, asks]))
            kind, _, value, _ = next(self._frames)
        except StopIteration:
            raise PeerFailed("it hung up") from None
        except (OSError, ValueError) as error:
            raise PeerFailed(_reason(error)) from None
        if kind == frames.ERROR:
            raise PeerFailed(value.get("message") or value.get("reason"))
        answers: list[Answer] = value
        return answers

    def close(self) -> None:
        self._socket.close()


def _tune(connection: socket.socket) -> None:
    connection.settimeout(SILENCE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _shut(connection: socket.socket) -> None:
    """This wakes the thread that waits on it. SSLSocket's own method would take TLS away under that thread."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).lower()
