"""Generated and damaged messages. h11, which uvicorn uses, is the judge of what they mean."""

import contextlib
import socket
import threading

import h11
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleet.remote.gateway import heads
from fleet.remote.gateway.bodies import ChunkedBody
from fleet.remote.gateway.errors import HttpError
from tests.gateway.support import Gateway, Upstream, ok, post, until
from tests.ssh.test_hosts import python_prefix

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
SPLINTERS = st.binary(max_size=3) | st.sampled_from(
    [
        *(b"\r", b"\n", b"\r\n", b"\r\n\r\n", b" ", b"\t", b"\0", b"\x0b", b"\x85", b"\xa0", b":", b";", b",", b"0"),
        *(b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n", b"Host: x\r\n", b"0\r\n\r\n", b"From x\r\n"),
        *(b"Expect: 100-continue\r\n", b"Connection: content-length, host\r\n", post()),
        b"Content-Type: multipart/a; boundary*=a; boundary*0=b\r\n",
    ]
)
PIECES = st.lists(st.binary(min_size=1, max_size=40) | SPLINTERS.filter(bool), max_size=4)
VALUES = st.text(st.characters(min_codepoint=32, max_codepoint=255, exclude_characters="\x7f"), max_size=12)


@st.composite
def chunked(draw, pieces):
    size = draw(st.sampled_from([b"%x", b"%X", b"00%x", b'%x;a="b"']))
    trailer = draw(st.sampled_from([b"", b"X-Sum: 1\r\n"]))
    return b"".join(size % len(piece) + b"\r\n" + piece + b"\r\n" for piece in pieces) + b"0\r\n" + trailer + b"\r\n"


@st.composite
def messages(draw, first_line):
    """A valid message, and its content."""
    pieces = draw(PIECES)
    content = b"".join(pieces)
    head = first_line + b"\r\nHost: h\r\nX-Any: %s\r\n" % draw(VALUES).encode("latin-1")
    if draw(st.booleans()):
        return head + b"Content-Length: %d\r\n\r\n" % len(content) + content, content
    return head + b"Transfer-Encoding: chunked\r\n\r\n" + draw(chunked(pieces)), content


@st.composite
def damaged(draw, valid):
    data = draw(valid)
    for _ in range(draw(st.integers(0, 2))):
        line_starts = [at + 1 for at, byte in enumerate(data) if byte == 10] or [0]
        at = draw(st.sampled_from(line_starts) | st.sampled_from(range(len(data) + 1)))
        data = data[:at] + draw(SPLINTERS) + data[at + draw(st.integers(0, 2)) :]
    return data


REQUESTS = damaged(messages(b"POST /echo HTTP/1.1").map(lambda message: message[0]))
RESPONSES = damaged(messages(b"HTTP/1.1 200 OK").map(lambda message: message[0]))


def read_with_h11(data, role=h11.SERVER):
    """The head, the content and what follows them, or None if that is not one whole message."""
    parser = h11.Connection(role)
    if role is h11.CLIENT:
        parser.send(h11.Request(method="POST", target="/", headers=[("Host", "h")]))
    parser.receive_data(data)
    parser.receive_data(b"")
    events = []
    with contextlib.suppress(h11.RemoteProtocolError):
        while not isinstance(event := parser.next_event(), h11.ConnectionClosed):
            if isinstance(event, h11.EndOfMessage):
                return events[0], b"".join(each.data for each in events[1:]), parser.trailing_data[0]
            if not isinstance(event, h11.InformationalResponse):
                events.append(event)
    return None


def read_chunks(data, step):
    body, content = ChunkedBody(), b""
    try:
        for at in range(0, len(data), step):
            content += body.feed(data[at : at + step])
            if body.done:
                return content, body.surplus + data[at + step :]
    except HttpError:
        return "refused"
    return "unfinished"


@settings(seeded, max_examples=100)
@given(st.data(), PIECES, st.integers(1, 50))
def test_valid_chunks_give_their_content_however_they_are_cut(data, pieces, step):
    assert read_chunks(data.draw(chunked(pieces)) + b"next", step) == (b"".join(pieces), b"next")


@settings(seeded, max_examples=300)
@given(damaged(PIECES.flatmap(chunked)), st.integers(1, 50))
def test_damaged_chunks_are_refused_or_read_as_h11_reads_them(data, step):
    found = read_chunks(data, step)
    assert found == read_chunks(data, 10_000)
    judged = read_with_h11(b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n" + data)
    if judged and isinstance(found, tuple):
        assert found == judged[1:]


@settings(seeded, max_examples=400)
@given(REQUESTS, st.integers(1, 50))
def test_a_head_is_refused_or_means_to_the_upstream_what_it_means_to_us(data, step):
    try:
        ends = (heads.head_length(bytearray(data[: at + step]), at) for at in range(0, len(data), step))
        length = next(filter(None, ends), None)
        request = heads.parse_request(data[:length])
    except HttpError:
        return
    assert length == data.index(b"\r\n\r\n") + 4
    body = b"0\r\n\r\n" if request.chunked else bytes(request.length or 0)
    head, content, rest = read_with_h11(heads.request_head(request, "client") + body)
    assert (head.method.decode(), head.target.decode()) == (request.method, request.target)
    assert (len(content), rest) == (request.length or 0, b"")
    assert len(request.headers.fields) == data[:length].count(b"\r\n") - 2


class Echo(Upstream):
    """Answers each whole request with its body, or with `reply`. Keeps what h11 could not read."""

    def __init__(self):
        super().__init__()
        self.reply, self.faults = None, []
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                self.echo(self.accept())

    def echo(self, peer):
        with contextlib.closing(peer), contextlib.suppress(ConnectionError):
            try:
                peer.read_request()
            except h11.RemoteProtocolError as error:
                self.faults += [] if peer.parser.trailing_data[1] else [error]
                return
            self.faults += filter(None, peer.parser.trailing_data[:1])
            peer.send(ok(peer.body) if self.reply is None else self.reply)


@pytest.fixture(scope="module", params=["3.7", "3.13"])
def live(request, tmp_path_factory):
    python = f"{python_prefix(request.param)}/bin/python3"
    with Gateway(tmp_path_factory.mktemp("fuzz"), python=python) as gateway:
        files, echo = gateway.open_files, Echo()
        gateway.switch(echo.port)
        yield gateway, echo
        until(lambda: not gateway.requests and gateway.open_files <= files)
        echo.listener.shutdown(socket.SHUT_RDWR)
    assert not echo.faults


@settings(seeded, max_examples=40)
@given(st.lists(messages(b"POST /echo HTTP/1.1"), min_size=1, max_size=3), st.integers(1, 200))
def test_valid_requests_come_back_whole_on_one_connection(live, requests, step):
    gateway, echo = live
    echo.reply = None
    with contextlib.closing(gateway.send()) as client:
        for data, content in requests:
            for at in range(0, len(data), step):
                client.send(data[at : at + step])
            assert client.response().read() == content


@settings(seeded, max_examples=150)
@given(REQUESTS)
def test_no_request_confuses_the_upstream_or_leaves_anything_open(live, data):
    gateway, echo = live
    echo.reply = None
    # The last request closes the connection. If damage has made it part of a body, the empty lines fill that body.
    client = gateway.send(data + post("/echo", extra=b"Connection: close\r\n") + b"\r\n" * 1000)
    with contextlib.closing(client):
        client.sock.settimeout(1)
        with contextlib.suppress(TimeoutError):  # damage can also declare a body that is longer than all this
            assert read_with_h11(client.rest(), h11.CLIENT)
    assert not echo.faults and "Traceback" not in gateway.log


@settings(seeded, max_examples=150)
@given(RESPONSES)
def test_a_response_that_reaches_the_client_whole_is_the_upstreams_or_a_502(live, data):
    gateway, echo = live
    echo.reply = data
    with contextlib.closing(gateway.send(post(extra=b"Connection: close\r\n"))) as client:
        answer = client.rest()
    assert answer.startswith(b"HTTP/1.1 ") and "Traceback" not in gateway.log
    got, sent = read_with_h11(answer, h11.CLIENT), read_with_h11(data.lstrip(b"\r\n"), h11.CLIENT)
    if got and got[0].status_code != 502:
        assert got[1] or got[0].status_code != 200
        assert sent and (got[0].status_code, got[1]) == (sent[0].status_code, sent[1])
