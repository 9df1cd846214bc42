"""Who listens on a port, asked of the real kernel in both of the ways that it can be asked."""

import os
import socket
from contextlib import ExitStack

import pytest

from fleet.remote.lifecycle import procs


def refuse():
    raise OSError("no sock_diag")


@pytest.mark.parametrize("broken", ["_listeners_by_netlink", "tcp_sockets"])
def test_listeners_are_found_and_connections_are_not(monkeypatch, broken):
    monkeypatch.setattr(procs, broken, refuse)
    with ExitStack() as stack:
        first = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = first.getsockname()[1]
        expected = {str(os.fstat(first.fileno()).st_ino): "127.0.0.1"}
        for number in range(2, 250):  # more than one netlink datagram holds
            server = stack.enter_context(socket.create_server((f"127.0.0.{number}", port)))
            expected[str(os.fstat(server.fileno()).st_ino)] = f"127.0.0.{number}"
        mapped = socket.create_server(("::ffff:127.0.0.250", port), family=socket.AF_INET6, dualstack_ipv6=True)
        expected[str(os.fstat(stack.enter_context(mapped).fileno()).st_ino)] = "127.0.0.250"
        stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert procs.listening(port) == expected
    assert procs.listening(port) == {}
