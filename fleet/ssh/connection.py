"""SSH connections: direct, through bastions or through a ProxyCommand."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import IO, Any

import fabric
import paramiko
from paramiko import Channel, ChannelException, SSHException
from paramiko.common import OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
from paramiko.kex_curve25519 import KexCurve25519
from paramiko.ssh_exception import IncompatiblePeer
from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_after_delay, wait_random_exponential

from fleet.errors import FleetError, Unreachable
from fleet.remote.channel.frames import PATIENCE_SECONDS
from fleet.ssh.errors import lost
from fleet.ssh.hostkeys import KnownHosts
from fleet.ssh.login import TYPING_SECONDS, Keyring, Login
from fleet.ssh.once import Once
from fleet.ssh.prompts import Prompts, on_terminal
from fleet.ssh.route import Route, is_loopback
from fleet.text import plain

HANDSHAKES = 8  # sshd's MaxStartups starts to drop connections at 10
SPARE_SESSIONS = 8  # sshd's MaxSessions is 10, and the helpers use two
BANNER_SECONDS = 15
WINDOW_BYTES = 16 * 1024 * 1024
# On each read, paramiko copies all the data that a channel holds. A connection through a bastion reads one packet
# at a time, so a large window would make it slow.
JUMP_WINDOW_BYTES = 1024 * 1024
BROKEN = (SSHException, OSError, EOFError)

# Without a handler, paramiko prints tracebacks for the errors that we report ourselves.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Transport(paramiko.Transport):
    _active_check_timeout = 1.0  # closing wakes the thread, so it need not poll ten times a second
    host_key_algorithms: tuple[str, ...] = ()
    # paramiko knows this exchange only by the name that it had before RFC 8731.
    _kex_info = {**paramiko.Transport._kex_info, "curve25519-sha256": KexCurve25519}  # type: ignore[attr-defined]  # noqa: RUF012

    def __init__(self, sock: Any, **options: Any) -> None:
        super().__init__(sock, default_window_size=WINDOW_BYTES, default_max_packet_size=128 * 1024, **options)
        security = self.get_security_options()
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "gcm" not in cipher)
        security.kex = [*security.kex, "curve25519-sha256"]
        # paramiko would stop a transfer for new keys every 512 MiB. This is OpenSSH's limit for AES.
        self.packetizer.REKEY_BYTES = 2**36
        self.packetizer.REKEY_PACKETS = 2**31

    def run(self) -> None:
        with contextlib.suppress(*BROKEN):  # paramiko closes the socket last, which fails if the bastion is dead
            super().run()

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return self.host_key_algorithms or tuple(super().preferred_keys)


class Connection:
    """One hop. It owns its socket, and its proxy process if it has one."""

    transport: paramiko.Transport

    def __init__(self, via: Connection | None) -> None:
        self.via = via
        self.spare_sessions = threading.Semaphore(SPARE_SESSIONS)
        self.resources = contextlib.ExitStack()
        self.opened_at = math.inf
        self._probing = threading.Lock()

    @contextlib.contextmanager
    def session(self, host: str) -> Iterator[Channel]:
        """A new channel, which stays open unless the block fails."""
        # sshd frees a closed session a moment after we do.
        full = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, ChannelException)),
            wait=wait_random_exponential(0.05, max=0.5),
            stop=stop_after_delay(3),
            reraise=True,
        )
        try:
            with contextlib.ExitStack() as undo:
                yield undo.enter_context(full(self.transport.open_session, timeout=PATIENCE_SECONDS))
                undo.pop_all()
        except ChannelException:
            raise Unreachable(f"{host}: sshd opens no more sessions", fix="Raise its MaxSessions.") from None
        except BROKEN:
            raise lost(host, "the connection was lost") from None

    def abandon(self) -> None:
        """Close without waiting, and close the bastion too if that is what went silent."""
        threading.Thread(target=self.close, daemon=True).start()
        if self.via:
            threading.Thread(target=self.via.close_if_silent, daemon=True).start()

    def give_up_if_unused(self) -> None:
        """Limits the wait until the helper and its heartbeat start. paramiko would wait for ever for some replies."""
        if time.monotonic() - self.opened_at > PATIENCE_SECONDS + 3 and self.transport.is_active():
            self.abandon()

    def close_if_silent(self) -> None:
        timer = threading.Timer(4, self.abandon)
        timer.daemon = True
        timer.start()
        with contextlib.suppress(*BROKEN), self._probing:
            self.transport.global_request("keepalive@openssh.com")
        timer.cancel()

    def close(self) -> None:
        with contextlib.suppress(*BROKEN):
            self.resources.pop_all().close()


class Dialer:
    """Makes connections, and holds what they share: keys, known hosts and bastions."""

    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._keyring = Keyring(prompts)
        self._known_hosts = KnownHosts()
        self._bastions: dict[Route, Once[Connection]] = {}
        self._gates: dict[object, threading.Semaphore] = {}
        self._open: dict[Connection, None] = {}  # oldest first

    def connect(self, who: str, route: Route) -> Connection:
        via = None
        if bastion := route.via:
            once = self._bastions.setdefault(bastion, Once())
            via = once.get(lambda: self.connect(f"jump host {bastion.address}", bastion))
        # A busy sshd hangs up before it says anything. Nothing else is worth a second try.
        dropped = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, Dropped)),
            wait=wait_random_exponential(0.2, max=2),
            stop=stop_after_attempt(7) | stop_after_delay(10),
            reraise=True,
        )
        aside = self._prompts.pause() if _may_ask(route) else contextlib.nullcontext()
        with self._gates.setdefault(_handshake_group(route), threading.Semaphore(HANDSHAKES)), aside:
            return dropped(self._dial, who, route, via)

    def forget_dead_bastions(self) -> None:
        for route, once in list(self._bastions.items()):
            if once.error or (once.value and not once.value.transport.is_active()):
                self._bastions.pop(route, None)

    def close(self) -> None:
        # Bastions first: closing a hop behind one sends a message through it, which could block.
        for connection in self._open.copy():
            connection.close()

    def _dial(self, who: str, route: Route, via: Connection | None) -> Connection:
        connection = Connection(via)
        login = Login(who, route, self._keyring, self._prompts)
        known_hosts = self._known_hosts
        proxy_errors = None

        def make_transport(sock: Any, **options: Any) -> Transport:
            transport = connection.transport = Transport(sock, **options)
            connection.resources.callback(transport.close)
            if isinstance(sock, socket.socket):
                connection.resources.callback(_shut, sock)
            transport.host_key_algorithms = known_hosts.preferred(route, transport.preferred_keys)
            return transport

        class CheckHostKey(paramiko.MissingHostKeyPolicy):
            def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
                known_hosts.check(who, route, key)

        try:
            sock: Channel | socket.socket
            if via:
                sock = via.transport.open_channel(
                    "direct-tcpip",
                    (route.address, route.port),
                    ("127.0.0.1", 0),
                    JUMP_WINDOW_BYTES,
                    timeout=route.timeout,
                )
            elif route.proxy_command:
                proxy_errors = connection.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                sock = _proxy(route.proxy_command, proxy_errors, connection.resources)
            else:
                sock = _tcp(route)
            connection.resources.callback(sock.close)
            patience = max(route.timeout, BANNER_SECONDS)
            greeting = max(patience, TYPING_SECONDS) if _may_ask(route) else patience
            options = {
                "sock": sock,
                "transport_factory": make_transport,
                "auth_strategy": login,
                "timeout": greeting + 3,
                "banner_timeout": greeting,
                "auth_timeout": patience,
            }
            # The route is resolved, so fabric reads no file. It writes to its config, so threads cannot share one.
            config = fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig())
            client = fabric.Connection("host", route.user, route.port, config, connect_kwargs=options)
            client.client.set_missing_host_key_policy(CheckHostKey())
            client.open()
        except BaseException as error:
            said = os.pread(proxy_errors.fileno(), 1000, 0).decode(errors="replace") if proxy_errors else ""
            connection.close()
            if isinstance(error, (*BROKEN, UnicodeError)):
                raise _explained(who, route, error, plain(said).strip()) from None
            raise
        connection.opened_at = time.monotonic()
        self._open[connection] = None
        connection.resources.callback(self._open.pop, connection)
        return connection


class Dropped(Unreachable):
    """The server hung up before the login."""


def _handshake_group(route: Route) -> object:
    """Routes that may pass through the same sshd share one limit on logins at a time."""
    if route.proxy_command:
        return "any ProxyCommand"
    return (route.via, "loopback" if is_loopback(route.address) else route.address, route.port)


def _may_ask(route: Route) -> bool:
    """A ProxyCommand may ask on the terminal, as for a one-time code."""
    return bool(route.proxy_command) and on_terminal()


def _explained(who: str, route: Route, error: BaseException, proxy_said: str) -> FleetError:
    start = f"{who}: cannot reach {route.address} port {route.port}"
    if route.via:
        start += f" through {route.via.address}"
    elif route.proxy_command:
        start += " through its ProxyCommand"
    fix = "Check that the host is up, and its address and ssh.port."
    cause = error.__context__ if "protocol banner" in str(error) and error.__context__ else error
    if isinstance(error, IncompatiblePeer):
        fix = "Its sshd offers only algorithms that fleet lacks. Allow one of those that docs/ssh.md lists."
        return Unreachable(f"{start}: no encryption in common", evidence=str(error), fix=fix)
    if isinstance(error, ChannelException) and error.code == OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
        fix = "Ask for AllowTcpForwarding there, set a ProxyCommand in ~/.ssh/config, or run fleet on the jump host."
        return Unreachable(f"{start}: the jump host does not forward connections", fix=fix)
    if isinstance(cause, TimeoutError) or re.search("Timeout|No existing session", str(cause)):
        if route.proxy_command:
            fix = f"Run the ProxyCommand by hand. If it is only slow, raise ConnectTimeout in ~/.ssh/config.\n{fix}"
        return Unreachable(f"{start}: no answer", evidence=proxy_said, fix=fix)
    if isinstance(cause, (EOFError, ConnectionResetError, BrokenPipeError)):
        return Dropped(f"{start}: it hung up before the login", evidence=proxy_said, fix=fix)
    reason = getattr(cause, "strerror", None) or getattr(cause, "text", None) or str(cause)
    return Unreachable(f"{start}: {plain(reason).lower()}", evidence=proxy_said, fix=fix)


def _tcp(route: Route) -> socket.socket:
    sock = socket.create_connection((route.address, route.port), route.timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle adds 40 ms to every request
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, PATIENCE_SECONDS * 1000)
    return sock


def _proxy(command: str, errors: IO[bytes], resources: contextlib.ExitStack) -> socket.socket:
    """paramiko's own ProxyCommand uses no shell, and keeps a core busy after the command ends."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            f"exec {command}", shell=True, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors
        )
    resources.callback(process.wait)
    resources.callback(process.kill)
    return ours


def _shut(sock: socket.socket) -> None:
    """Unlike close, this wakes the threads that are blocked on the socket."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
