"""What reaches the upstream, and what does not."""

import hashlib
import http.client
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.support import CHAT, DONE, END, EVENTS, TOKEN, Gateway, chunk, ok, post

KEY = "sk-s3cret"
CHUNKED = b"POST /v1/completions HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"


def ask(method, path, *headers):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: h", *headers, "", ""]).encode()


def test_the_upstream_gets_the_request_without_the_headers_of_the_connection(gateway, upstream):
    extra = (
        "Authorization: Bearer k\r\nX-Name: 模型\r\nConnection: Upgrade, X-Hop, Content-Length\r\nX-Hop: 1\r\n"
        "Upgrade: h2c\r\nTE: trailers\r\nProxy-Authorization: x\r\nX-Forwarded-For: earlier\r\n"
    )
    client = gateway.send(post("/v1/a%20b?c=%2F", b"[1]", extra.encode()))
    seen = upstream.answer(ok())
    assert (seen.request.method, seen.request.target, seen.body) == (b"POST", b"/v1/a%20b?c=%2F", b"[1]")
    assert seen.headers == {
        "host": "h",
        "authorization": "Bearer k",
        "x-name": "模型".encode().decode("latin-1"),
        "x-forwarded-for": "earlier, 127.0.0.1",
        "content-length": "3",
        "connection": "close",
    }
    assert client.response().status == 200


def test_requests_that_are_sent_ahead_are_answered_in_order(gateway, upstream):
    last = post(body=b"3", extra=b"Connection: close\r\n")
    client = gateway.send(post(body=b"1") + b"\r\n" + CHUNKED + b"1;a=b\r\n2\r\n0\r\nX-Sum: 1\r\n\r\n" + last)
    for _ in range(3):
        server = upstream.take()
        server.send(ok(server.body))
    assert client.rest() == ok(b"1") + ok(b"2") + ok(b"3").replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n")


@pytest.mark.parametrize(
    ("asked", "status"),
    [
        (post(extra=b"Transfer-Encoding: chunked\r\n"), 400),
        (post(extra=b"Content-Length: 2\r\n"), 400),
        (post(extra=b"Content-Length : 0\r\n"), 400),
        (post(extra=b"X: a\rContent-Length: 0\r\n"), 400),
        (post(extra=b"X: a\nY: b\r\n"), 400),
        (post(extra=b"X: a\r\n folded\r\n"), 400),
        (post(extra=b"X: \0\r\n"), 400),
        (post(extra=b"no colon\r\n"), 400),
        (post(extra=b"Host: other\r\n"), 400),
        *[(post().replace(b": 2", b": " + n), 400) for n in (b"+2", b"-2", b"2, 2", b"0x2", b"\xb2", b"", b"9" * 5000)],
        *[(CHUNKED.replace(b"chunked", c), 400) for c in (b"gzip, chunked", b"chunked, chunked", b"xchunked", b"")],
        (CHUNKED.replace(b"chunked", b"chunked\xa0"), 400),
        (CHUNKED.replace(b"1.1", b"1.0"), 400),
        (b"GET / HTTP/1.1\nHost: h\n\n", 400),
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (ask("GET", "/a b"), 400),
        (ask("GET", "http://127.0.0.1/"), 400),
        (ask("CONNECT", "127.0.0.1:1"), 400),
        (ask("POST", "/v1/metaserver#"), 400),
        (ask("POST", "/v1/../instances/add"), 400),
        (ask("DELETE", "/workers/a%2F..%2F.."), 400),
        (b"GET / HTTP/2.0\r\n\r\n", 505),
        (post().replace(b": 2", b": %d" % (128 * 2**20 + 1)), 413),
        (post(extra=b"X: y\r\n" * 100), 431),
        (b"GET /" + b"a" * 32768, 431),
    ],
    ids=lambda value: repr(value)[-70:],
)
def test_a_head_that_could_be_read_in_two_ways_is_refused(gateway, upstream, asked, status):
    client = gateway.send(asked)
    assert client.error()[0] == status
    assert client.rest() == b"" and not upstream.was_called()


@pytest.mark.parametrize(
    "body",
    [
        *[size + b"\r\na\r\n" for size in (b"-1", b"+1", b"0x1", b"0_1", b" 1", b"", b"1;a\rb", b"f" * 17)],
        b"1\na\r\n",
        b"1\r\na\n",
        b"1\r\nab\r\n",
        b"1;" + b"x" * 5000,
        b"0\r\nGET / HTTP/1.1\r\n\r\n",
        b"0\r\n" + b"X: y\r\n" * 101,
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_chunk_is_refused_and_the_upstream_never_sees_an_end(gateway, upstream, body):
    client = gateway.send(CHUNKED + chunk(b"good") + body + END)
    assert client.error() == (400, "The body is not valid chunked encoding.")
    assert not upstream.accept().rest().endswith(END)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        *[("POST", path) for path in ("/instances/add", "/instances/remove", "/v1/metaserver", "/workers")],
        *[("POST", path) for path in ("/add_worker?url=x", "/remove_worker?url=x", "/instances/add/")],
        *[("POST", path) for path in ("/%69nstances%2Fadd", "//instances//add", "/v1/metaserver%0A", "/Workers")],
        ("DELETE", "/workers/http%3A%2F%2Fa"),
        ("PUT", "/workers/1"),
    ],
)
def test_the_proxys_list_cannot_be_edited(gateway, upstream, method, path):
    status, message = gateway.send(ask(method, path)).error()
    assert status == 403 and "fleet up" in message and not upstream.was_called()


def test_the_routers_list_can_be_read(gateway, upstream):
    client = gateway.send(ask("GET", "/workers"))
    upstream.answer(ok())
    assert client.response().status == 200


def test_an_answer_that_comes_before_the_upload_ends_reaches_the_client(gateway, upstream):
    client = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(client.request, "POST", "/nowhere", bytes(50 * 2**20))
        server = upstream.accept()
        server.event()
        server.send(b"HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno")
        server.close()
        sending.result()
    response = client.getresponse()
    assert (response.status, response.read(), response.will_close) == (404, b"no", True)


@pytest.mark.parametrize("flags", [[], ["-H", "Transfer-Encoding: chunked"], ["--http1.0"], ["--http2"]], ids=str)
def test_curl_uploads_a_large_body_and_reads_a_stream(gateway, upstream, tmp_path, flags):
    body = random.Random(0).randbytes(30 * 2**20)
    (tmp_path / "body").write_bytes(body)
    # curl sends Expect: 100-continue, and would wait longer than the upstream does if nothing answered that.
    argv = ["curl", "-sS", "--noproxy", "*", "--expect100-timeout", "100", "--data-binary", f"@{tmp_path}/body"]
    with subprocess.Popen([*argv, *flags, gateway.url + CHAT], stdout=subprocess.PIPE) as curl:
        seen = upstream.answer(EVENTS + chunk(TOKEN) + chunk(DONE) + END)
        assert curl.stdout.read() == TOKEN + DONE
    assert curl.returncode == 0 and "expect" not in seen.headers
    assert hashlib.sha256(seen.body).digest() == hashlib.sha256(body).digest()


@pytest.mark.parametrize("flags", [[], ["--http1.0"]], ids=str)
def test_curl_fails_on_a_stream_that_ends_early(gateway, upstream, flags):
    argv = ["curl", "-s", "--noproxy", "*", "-d", "{}", *flags, gateway.url + CHAT]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as curl:
        upstream.answer(EVENTS + chunk(TOKEN) + END)
        assert b'"upstream_error"' in curl.stdout.read()
    assert curl.returncode in (18, 56)  # a partial file, or a reset


def test_it_listens_on_ipv6(start, upstream):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    client = start(host="::1").send(post(), host="::1")
    assert upstream.answer(ok()).headers["x-forwarded-for"] == "::1"
    assert client.response().status == 200


@pytest.fixture(scope="module")
def shared_locked(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("locked"), key=KEY) as gateway:
        yield gateway
    assert KEY not in gateway.log


@pytest.fixture
def locked(shared_locked, upstream):
    shared_locked.switch(upstream.port)
    return shared_locked


@pytest.mark.parametrize(
    "asked",
    [
        *[ask("POST", path) for path in (CHAT, "/invocations", "/generate", "/health", "/instances/add")],
        *[ask("GET", path) for path in ("/v1/models", "/metrics", "/health_generate", "/health/../v1/models")],
        *[ask("POST", CHAT, f"Authorization: {value}") for value in (KEY, "Bearer", f"Basic {KEY}", "Bearer 钥")],
        *[ask("POST", CHAT, f"Authorization: Bearer {value}") for value in (KEY[:-1], KEY + "x", KEY.upper())],
        ask("POST", CHAT, f"Authorization: Bearer {KEY}", "Authorization: Bearer other"),
        ask("POST", CHAT, "Expect: 100-continue", "Content-Length: 9"),
        ask("GET", "/health", "Content-Length: 9"),
        ask("OPTIONS", CHAT),
    ],
)
def test_without_the_key_the_answer_is_401(locked, upstream, asked):
    answer = locked.send(asked).rest()
    assert answer.startswith(b"HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Bearer\r\n")
    assert not upstream.was_called()


@pytest.mark.parametrize(
    "asked",
    [
        ask("POST", CHAT, f"Authorization: Bearer {KEY}"),
        ask("POST", CHAT, f"authorization:bearer  {KEY} "),
        ask("GET", "/health"),
        ask("GET", "/healthcheck?from=monitor"),
        ask("OPTIONS", CHAT, "Access-Control-Request-Method: POST"),
    ],
)
def test_the_key_health_checks_and_preflights_pass(locked, upstream, asked):
    client = locked.send(asked)
    upstream.answer(ok())
    assert client.response().read() == b"{}"
    client.send(post())
    assert client.error()[0] == 401  # each request needs it, not each connection


def test_a_client_that_sends_all_before_it_reads_still_sees_the_401(locked):
    assert locked.send(post(body=bytes(50 * 2**20))).error()[0] == 401


def test_a_refused_head_request_gets_no_body(locked):
    assert locked.send(ask("HEAD", "/v1/models")).rest().endswith(b"Connection: close\r\n\r\n")


def test_a_key_that_nobody_could_send_is_refused(tmp_path):
    with Gateway(tmp_path, key=KEY + "\n") as gateway:
        assert gateway.process.wait() == 1
    assert "white space" in gateway.log and KEY not in gateway.log
