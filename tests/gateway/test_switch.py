"""The control socket, and the gateway as a process."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from fleet.remote.gateway import control
from tests.gateway.support import DONE, END, EVENTS, TOKEN, Gateway, Upstream, chunk, ok, post, until


def test_it_starts_with_no_upstream_and_answers_503(tmp_path):
    with Gateway(tmp_path) as gateway:
        assert control.status(gateway.control) == {"upstream": None, "requests": {}}
        response = gateway.send(post()).response()
        assert (response.status, response.headers["Retry-After"]) == (503, "5")
        assert "503 for /v1/chat/completions: there is no upstream" in gateway.log


def test_an_upstream_that_refuses_gives_503(gateway):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gateway.switch(closed.getsockname()[1])
        response = gateway.send(post()).response()
    assert (response.status, response.headers["Retry-After"]) == (503, "5")
    assert "proxy.0.0: cannot connect (connection refused)" in gateway.log


def test_a_stream_outlives_a_switch_and_its_connection_then_follows_it(gateway, upstream):
    client = gateway.send(post())
    old = upstream.take()
    old.send(EVENTS + chunk(TOKEN))
    response = client.response()
    new = Upstream()
    assert gateway.switch(new.port, "proxy.1.0") == {"upstream": "proxy.1.0", "requests": {"proxy.0.0": 1}}
    old.send(chunk(DONE) + END)
    assert response.read() == TOKEN + DONE
    until(lambda: gateway.requests == {})
    client.send(post())
    new.answer(ok(b"new"))
    assert client.response().read() == b"new"
    assert not upstream.was_called()
    assert f"switched to proxy.1.0 at 127.0.0.1 port {new.port}; 1 earlier requests are open" in gateway.log


def test_a_head_that_ends_after_the_switch_goes_to_the_new_upstream(gateway, upstream):
    client, new = gateway.send(post()[:20]), Upstream()
    assert gateway.switch(new.port, "proxy.1.0")["requests"] == {}
    client.send(post()[20:])
    new.answer(ok())
    assert client.response().status == 200


def test_a_switch_to_nothing_gives_503(gateway):
    assert gateway.switch(None)["upstream"] is None
    assert gateway.send(post()).error()[0] == 503


def test_an_upstream_may_be_given_by_name(gateway, upstream):
    gateway.switch(upstream.port, host="localhost")
    client = gateway.send(post())
    upstream.answer(ok())
    assert client.response().status == 200


@pytest.mark.parametrize("wrong", [{"name": "a"}, {"name": "a", "host": "127.0.0.1", "port": "80"}, "a"])
def test_a_wrong_upstream_is_refused_and_the_route_stays(gateway, wrong):
    with pytest.raises(ValueError, match="a name, a host and a port"):
        control.switch(gateway.control, wrong)
    assert control.status(gateway.control)["upstream"] == "proxy.0.0"


def test_a_switch_that_timed_out_does_not_happen_later(start, monkeypatch):
    gateway = start()
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(gateway.process.pid, os.WUNTRACED)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="timed out"):
            patch.setattr(control, "TIMEOUT_SECONDS", 0.1)
            gateway.switch(None)
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    assert [control.status(gateway.control)["upstream"] for _ in range(2)] == ["proxy.0.0"] * 2


def test_the_control_path_may_be_long_and_is_private(tmp_path):
    with Gateway(tmp_path / ("模型 " * 30) / ("x" * 200)) as gateway:
        assert gateway.requests == {}
        assert os.stat(gateway.control).st_mode & 0o777 == 0o600
    with pytest.raises(OSError):
        control.status(gateway.control)


def test_control_does_not_import_the_server():
    code = (
        "import sys, fleet.remote.gateway.control; print([m for m in sys.modules if 'gateway.' in m or m == 'asyncio'])"
    )
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert found == "['fleet.remote.gateway.control']\n"


@pytest.mark.parametrize(("how", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_a_signal_cuts_streams_visibly_and_the_port_is_free_at_once(start, upstream, how, status):
    gateway = start()
    client = gateway.send(post())
    stream = upstream.take()
    stream.send(EVENTS + chunk(TOKEN))
    assert client.response().status == 200
    gateway.process.send_signal(how)
    assert gateway.process.wait(60) == status
    assert END not in client.rest()
    assert start(port=gateway.port).port == gateway.port


def test_a_taken_port_is_named(tmp_path, upstream):
    with Gateway(tmp_path, port=upstream.port) as gateway:
        assert gateway.process.wait() == 1
    assert gateway.log == (
        f"gateway: cannot listen on 127.0.0.1 port {upstream.port}: Address already in use. "
        "Stop what uses that port, or choose another.\n"
    )


def test_a_second_gateway_does_not_take_the_control_socket(start, tmp_path):
    first = start()
    with Gateway(tmp_path) as second:
        assert second.process.wait() == 1
    assert "cannot make the control socket" in second.log
    assert control.status(first.control)["upstream"] == "proxy.0.0"
