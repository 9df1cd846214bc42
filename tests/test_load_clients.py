"""The clients of tests/load.py must notice every way in which a request can fail."""

import json
import socketserver
import threading

import pytest

from tests.load import Load


def completion(words, streamed):
    if not streamed:
        return json.dumps({"choices": [{"text": "a " * words}], "usage": {"completion_tokens": words}}).encode()
    return b'data: {"choices": [{"text": "a "}]}\n\n' * words + b"data: [DONE]\n\n"


def framed(body, status=200, missing=0):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body) + missing, body)


REPLIES = {
    "whole": lambda streamed: framed(completion(8, streamed)),
    "empty": lambda streamed: framed(b""),
    "a token short": lambda streamed: framed(completion(7, streamed)),
    "a token over": lambda streamed: framed(completion(9, streamed)),
    "cut, but well framed": lambda streamed: framed(completion(8, streamed)[:-14]),
    "cut by a close": lambda streamed: framed(completion(8, streamed), missing=1),
    "closed unanswered": lambda streamed: b"",
    "refused": lambda streamed: framed(completion(8, streamed), status=503),
}


@pytest.mark.parametrize("name", REPLIES)
def test_only_a_whole_answer_passes_and_nothing_is_asked_twice(name):
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                if line.startswith(b"Content-Length:"):
                    length = int(line.split(b":")[1])
                elif line == b"\r\n":
                    asked.append(body := json.loads(self.rfile.read(length)))
                    self.wfile.write(REPLIES[name](body["stream"]))
                    if name != "whole":
                        return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with Load(f"http://127.0.0.1:{server.server_address[1]}/v1", clients=2) as load:
            load.more(4)
        server.shutdown()
    assert {outcome.streamed for outcome in load.outcomes} == {True, False}
    assert len(asked) == len(load.outcomes)
    assert load.failures == ([] if name == "whole" else load.outcomes), load.report()
    assert len(load.connections) == (2 if name == "whole" else len(asked))
