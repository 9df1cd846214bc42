"""The gateway's program: open the two sockets, and serve them until a signal comes."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import errno
import os
import signal
import socket
import stat
import sys
from typing import Any, Callable

from fleet.remote.gateway import control, limits, log
from fleet.remote.gateway.clients import Clients
from fleet.remote.gateway.connection import Connection, reason
from fleet.remote.gateway.route import Route, answer_control

KEY_VARIABLE = "FLEET_GATEWAY_KEY"
BACKLOG = 4096


def main() -> None:
    parser = argparse.ArgumentParser(prog="gateway")
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", required=True, type=_port)
    parser.add_argument("--control", required=True, metavar="PATH")
    options = parser.parse_args()
    key = os.fsencode(os.environ.get(KEY_VARIABLE, ""))
    if key != key.strip():
        sys.exit("gateway: the API key starts or ends with white space, so no client could send it. Remove that.")
    try:
        private = _listen_for_control(options.control)
    except OSError as error:
        sys.exit(f"gateway: cannot make the control socket {options.control}: {reason(error)}")
    try:
        public = _listen(options.host, options.port)
    except OSError as error:
        fix = " Stop what uses that port, or choose another." if error.errno == errno.EADDRINUSE else ""
        sys.exit(f"gateway: cannot listen on {options.host} port {options.port}: {error.strerror}.{fix}")
    with private, public:
        asyncio.run(_serve(public, private, key))


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError("a port is a number up to 65535")
    return int(text)


def _listen_for_control(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with control.short_address(path) as address:
        if os.path.lexists(path) and stat.S_ISSOCK(os.lstat(path).st_mode):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                if probe.connect_ex(address) == errno.ECONNREFUSED:  # left by a gateway that has ended
                    os.unlink(path)
        listener.bind(address)
    os.chmod(path, 0o600)
    listener.listen(BACKLOG)
    return listener


def _listen(host: str, port: int) -> socket.socket:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    listener = socket.socket(family)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    listener.bind(address)
    listener.listen(BACKLOG)
    return listener


async def _serve(public: socket.socket, private: socket.socket, key: bytes) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    route, problems = Route(limits.allow_requests()), log.ProblemLog()
    callers: set[asyncio.Future[None]] = set()

    def add_caller(sock: socket.socket, _: object) -> None:
        task = asyncio.ensure_future(_serve_control(Connection(sock), route))
        callers.add(task)
        task.add_done_callback(callers.remove)

    listeners = [Listener(private, add_caller, problems), Listener(public, Clients(route, key, problems).add, problems)]
    host, port = public.getsockname()[:2]
    log.say(
        f"gateway listening on {host} port {port}, {'with' if key else 'without'} an API key, "
        f"for up to {route.most_requests} requests at once"
    )
    await stopping.wait()
    for listener in listeners:
        listener.pause()
    problems.end_window()
    log.say(f"stopping; {sum(route.requests.values())} requests are open")


async def _serve_control(caller: Connection, route: Route) -> None:
    with contextlib.closing(caller), contextlib.suppress(OSError):
        await answer_control(caller, route)


class Listener:
    """Unlike asyncio's server, it hands over each socket at once, so the count of open files is always known."""

    def __init__(
        self, sock: socket.socket, add: Callable[[socket.socket, Any], None], problems: log.ProblemLog
    ) -> None:
        sock.setblocking(False)
        self.sock, self.add, self.problems = sock, add, problems
        self.loop = asyncio.get_running_loop()
        self.resume()

    def resume(self) -> None:
        self.loop.add_reader(self.sock.fileno(), self._accept)

    def pause(self) -> None:
        self.loop.remove_reader(self.sock.fileno())

    def _accept(self) -> None:
        for _ in range(limits.ACCEPTS_AT_ONCE):
            try:
                self.add(*self.sock.accept())
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # the host is out of files or memory; trying again at once would spin
                self.problems.say(f"cannot accept a connection: {reason(error)}")
                self.pause()
                self.loop.call_later(0.1, self.resume)
                return
