"""What a client gets, for each thing that an upstream can do."""

import contextlib
import gzip
import http.client
import json
import socket
import struct

import pytest

from tests.gateway.support import CHAT, DONE, END, EVENTS, TOKEN, chunk, ok, post, until

JSON = EVENTS.replace(b"text/event-stream; charset=utf-8", b"application/json")
UNTIL_CLOSE = b"HTTP/1.0 200 OK\r\n\r\n"


def ask(method, path):
    return f"{method} {path} HTTP/1.1\r\nHost: h\r\n\r\n".encode()


def cut_content(response):
    with pytest.raises(http.client.IncompleteRead) as cut:
        response.read()
    return cut.value.partial


def test_each_token_arrives_before_the_next_is_made(gateway, upstream):
    client = gateway.send(post())
    stream = upstream.take()
    stream.send(EVENTS + chunk(TOKEN))
    response = client.response()
    for _ in range(3):
        assert response.read(len(TOKEN)) == TOKEN
        stream.send(chunk(TOKEN))
    stream.send(chunk(DONE[:9]) + chunk(DONE[9:]) + END)
    assert response.read() == TOKEN + DONE


@pytest.mark.parametrize(
    ("asked", "answer", "cause"),
    [
        (post(), EVENTS + END, "200 with an empty body"),
        (post(), JSON + END, "200 with an empty body"),
        (post(), ok(b""), "200 with an empty body"),
        (post(), UNTIL_CLOSE, "200 with an empty body"),
        (post("/generate"), JSON + END, "200 with an empty body"),
        (ask("GET", "/v1/models"), ok(b""), "200 with an empty body"),
        (post(), EVENTS, "cut short"),
        (post(), ok()[:-2], "cut short"),
        (post(), b"", "without an answer"),
        (post(), b"HTTP/1.1 200 OK\r\nContent-", "without an answer"),
        (post(), b"SSH-2.0-OpenSSH\r\n\r\n", "not valid HTTP"),
        (post(), EVENTS + b"zz\r\n", "not valid HTTP"),
        (post(), EVENTS[:-2] + b"Content-Length: 2\r\n\r\n{}", "not valid HTTP"),
    ],
)
def test_an_answer_with_nothing_in_it_is_a_502(gateway, upstream, asked, answer, cause):
    client = gateway.send(asked)
    upstream.answer(answer)
    status, message = client.error()
    assert status == 502 and cause in message and cause in gateway.log


@pytest.mark.parametrize(
    ("method", "path", "answer", "status"),
    [
        ("GET", "/health", ok(b""), 200),
        ("GET", "/health", JSON + END, 200),
        ("POST", "/reset_prefix_cache", ok(b""), 200),
        ("OPTIONS", CHAT, ok(b""), 200),
        ("HEAD", "/v1/models", ok(b"12345")[:-5], 200),
        ("HEAD", CHAT, EVENTS, 200),
        ("DELETE", "/v1/responses/1", ok(b""), 200),
        ("POST", CHAT, b"HTTP/1.1 204 No Content\r\n\r\n", 204),
        ("POST", CHAT, b"HTTP/1.1 500 \r\nContent-Length: 0\r\n\r\n", 500),
    ],
)
def test_other_empty_answers_pass_and_the_connection_lives_on(gateway, upstream, method, path, answer, status):
    client = gateway.send()
    for _ in range(2):
        client.send(ask(method, path))
        upstream.answer(answer)
        response = client.response(method)
        assert (response.status, response.read()) == (status, b"")


@pytest.mark.parametrize("head", [EVENTS, JSON], ids=["labelled as events", "labelled as JSON"])
@pytest.mark.parametrize("ending", [END, b"", b"5\r\n"], ids=["cleanly", "closed", "inside a chunk"])
@pytest.mark.parametrize("last", [TOKEN, b'data: {"text": "data: [DONE]'], ids=["whole event", "part of one"])
def test_a_stream_that_ends_early_gets_an_error_event_and_no_clean_end(gateway, upstream, head, ending, last):
    client = gateway.send(post())
    upstream.answer(head + chunk(TOKEN) + chunk(last) + ending)
    *events, error, nothing = cut_content(client.response()).split(b"\n\n")
    assert (events, nothing) == ([TOKEN.strip(), last.strip()], b"")
    assert json.loads(error.removeprefix(b"data: "))["error"]["code"] == 502
    assert "broke off the answer for /v1/chat/completions: proxy.0.0: its " in gateway.log


@pytest.mark.parametrize(
    ("path", "head", "content"),
    [
        ("/v1/responses", EVENTS, b"event: response.completed\ndata: {}\n\n"),
        (CHAT, EVENTS, TOKEN + b"data:[DONE]\r\n\r\n: bye\n\n"),
        (CHAT, EVENTS, DONE),
        (CHAT, JSON, b'{"choices": []}'),
        (CHAT, EVENTS[:-2] + b"Content-Encoding: gzip\r\n\r\n", gzip.compress(TOKEN + DONE, mtime=0)),
    ],
)
def test_whole_answers_are_not_taken_for_cut_ones(gateway, upstream, path, head, content):
    client = gateway.send(post(path))
    upstream.answer(head + chunk(content) + END)
    assert client.response().read() == content


@pytest.mark.parametrize("answer", [ok(b'{"a": 1}')[:-3], JSON + chunk(b'{"a":')])
def test_a_cut_document_stays_cut_and_gets_no_event(gateway, upstream, answer):
    client = gateway.send(post())
    upstream.answer(answer)
    assert cut_content(client.response()) == b'{"a":'


def test_a_reset_is_not_the_end_of_a_body_that_lasts_until_the_close(gateway, upstream):
    client = gateway.send(post())
    server = upstream.take()
    server.send(UNTIL_CLOSE + b"{")
    response = client.response()
    server.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    server.close()
    assert cut_content(response) == b"{"


def test_an_upstream_that_closes_each_time_does_not_close_the_client(gateway, upstream):
    client = gateway.send()
    for _ in range(2):
        client.send(post())
        upstream.answer(b"HTTP/1.1 103 Early Hints\r\n\r\n" + UNTIL_CLOSE + b"{}")
        assert client.response().read() == b"{}"


def test_an_http_1_0_client_gets_no_chunks_and_a_reset_for_a_cut(gateway, upstream):
    asked = post().replace(b"HTTP/1.1\r\nHost: h", b"HTTP/1.0")
    client = gateway.send(asked)
    upstream.answer(EVENTS + chunk(TOKEN) + chunk(DONE) + END)
    response = client.response()
    assert not response.chunked and response.read() == TOKEN + DONE
    client = gateway.send(asked)
    upstream.answer(EVENTS + chunk(TOKEN) + END)
    with pytest.raises(ConnectionResetError):
        client.response().read()


def test_headers_pass_except_those_of_the_connection(gateway, upstream):
    client = gateway.send(post())
    upstream.answer(
        b"HTTP/1.1 429 Slow Down\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\n"
        b"Keep-Alive: timeout=5\r\nContent-Length: 2\r\n\r\n{}"
    )
    response = client.response()
    assert (response.status, response.reason) == (429, "Slow Down")
    assert response.getheaders() == [("Set-Cookie", "a"), ("Set-Cookie", "b"), ("Content-Length", "2")]


@pytest.mark.parametrize("sent", [b"", EVENTS, EVENTS + chunk(TOKEN)], ids=["nothing", "the head", "a token"])
@pytest.mark.parametrize("ahead", [b"", b"x" * 500_000], ids=["", "after sending far ahead"])
def test_a_disconnect_reaches_a_silent_upstream(gateway, upstream, sent, ahead):
    client = gateway.send(post())
    server = upstream.take()
    server.send(sent)
    client.send(ahead)
    assert gateway.requests == {"proxy.0.0": 1}
    client.close()
    assert server.rest() == b""
    until(lambda: gateway.requests == {})


def test_a_client_that_does_not_read_holds_the_upstream_back_and_loses_nothing(gateway, upstream):
    client = gateway.send(post("/file"))
    server = upstream.take()
    server.send(UNTIL_CLOSE)
    server.sock.settimeout(0.3)
    sent = 0
    with contextlib.suppress(TimeoutError):
        while sent < 2**28:
            sent += server.sock.send(bytes(2**20))
    assert sent < 2**27  # only the kernel's buffers
    server.close()
    assert client.response().read() == bytes(sent)
