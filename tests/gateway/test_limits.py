"""Slow clients and crowds. The limits are made small, and each test waits for one to act."""

import select
import time

import pytest

from tests.gateway.support import DONE, END, EVENTS, TOKEN, chunk, ok, post, until

FEW_FILES = (100, 124)  # the hard limit leaves room for 20 requests and 40 connections


def trickle(client):
    """One byte at a time, until the gateway answers."""
    for _ in range(3000):
        if select.select([client.sock], [], [], 0.02)[0]:
            return
        client.send(b"a")


def test_a_silent_connection_is_closed_and_a_trickled_head_gets_408(start):
    gateway = start(HEAD_SECONDS=0.5)
    silent, client = gateway.send(), gateway.send(b"GET /")
    trickle(client)
    assert client.error()[0] == 408
    assert silent.rest() == b""


def test_a_trickled_body_gets_408_and_frees_the_upstream(start, upstream):
    gateway = start(STALL_SECONDS=0.3)
    client = gateway.send(post(body=bytes(10_000))[:-10_000])
    trickle(client)
    assert client.error() == (408, "The request's body came too slowly.")
    assert len(upstream.accept().rest()) < 10_000 and gateway.requests == {}


def test_a_chunked_body_over_the_limit_gets_413(start, upstream):
    gateway = start(BODY_BYTES=2**20)
    head = b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert gateway.send(head + chunk(bytes(2**20 + 1)) + END).error() == (
        413,
        "The request's body is over the limit of 1 MiB.",
    )
    assert not upstream.accept().rest().endswith(END)


def test_a_client_that_never_reads_is_dropped(start, upstream):
    gateway = start(STALL_SECONDS=0.3)
    client = gateway.send(post())
    server = upstream.take()
    server.send(EVENTS)
    with pytest.raises(ConnectionError):
        for _ in range(1000):
            server.send(chunk(bytes(2**20)))
    assert gateway.requests == {} and not client.rest().endswith(END)


def test_an_upstream_that_never_reads_gives_502(start):
    status, message = start(STALL_SECONDS=0.3).send(post(body=bytes(100 * 2**20))).error()
    assert status == 502 and "stopped reading" in message


def test_no_limit_for_slow_clients_applies_to_an_engine_or_to_a_kept_connection(start, upstream):
    gateway = start(HEAD_SECONDS=0.5, STALL_SECONDS=0.5, LINGER_SECONDS=0.5)
    client = gateway.send(post() + b"\r\n")
    server = upstream.take()
    for part in (EVENTS + chunk(TOKEN), chunk(DONE) + END):
        time.sleep(0.7)
        server.send(part)
    assert client.response().read() == TOKEN + DONE
    time.sleep(0.7)
    client.send(post())
    upstream.answer(ok())
    assert client.response().status == 200


def test_idle_and_refused_connections_are_closed_in_the_end(start, upstream):
    gateway = start(IDLE_SECONDS=0.2, LINGER_SECONDS=0.2)
    files = gateway.open_files
    refused, idle = gateway.send(b"?"), gateway.send(post())
    upstream.answer(ok())
    assert refused.error()[0] == 400 and idle.rest() == ok()
    until(lambda: gateway.open_files <= files)


def test_at_the_limit_streams_go_on_control_answers_and_newcomers_get_503(start, upstream):
    gateway = start(files=FEW_FILES)
    assert "for up to 20 requests" in gateway.log
    streams = [(gateway.send(post()), upstream.take()) for _ in range(20)]
    silent = [gateway.send() for _ in range(200)]
    assert gateway.send(post()).error()[0] == 503
    assert silent[0].rest() == b""
    assert gateway.requests == {"proxy.0.0": 20}
    for client, server in streams:
        server.send(ok())
        assert client.response().read() == b"{}"
    until(lambda: gateway.requests == {})
    client = gateway.send(post())
    upstream.answer(ok())
    assert client.response().status == 200
    assert "cannot accept" not in gateway.log


def test_a_flood_writes_two_lines_and_none_of_the_clients_words(start):
    gateway = start()
    gateway.switch(None)
    for number in range(100):
        assert gateway.send(post(f"/{number}%0AOutOfMemoryError?key=OutOf", b"OutOf")).error()[0] == 503
    gateway.process.terminate()
    gateway.process.wait(60)
    assert [line.split(" ", 2)[2] for line in gateway.log.splitlines()[3:]] == [
        "503 for another path: there is no upstream",
        "99 more in the last minute: 503 for another path: there is no upstream",
        "stopping; 0 requests are open",
    ]
