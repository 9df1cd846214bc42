"""The gateway between programs that others wrote: OpenAI's client, and the real proxies. The engine is a mock."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.gateway import proxies
from tests.gateway.support import DONE, Gateway, post, until
from tests.real.support import START_SECONDS, http, installed

pytestmark = [pytest.mark.real, pytest.mark.timeout(2 * START_SECONDS)]
KEY = "sk-s3cret"
PATH = "/v1/completions"


@pytest.fixture(scope="module")
def engine():
    installed("upstream", "vllm upstream")
    with proxies.engine() as port:
        yield port


@pytest.fixture(scope="module", params=[*proxies.SCRIPTS, "vllm-router"])
def proxy(request, engine):
    with proxies.proxy(request.param, engine) as (port, _):
        yield port


@pytest.fixture
def gateway(tmp_path, proxy):
    with Gateway(tmp_path, key=KEY) as gateway:
        gateway.switch(proxy)
        yield gateway


def ask_openai(url, *requests, key=KEY):
    """For each request, the number of tokens and the error."""
    argv = [proxies.PYTHON, Path(__file__).with_name("openai_client.py"), url, key, json.dumps(requests)]
    return json.loads(subprocess.check_output(argv))


def body(tokens, **script):
    return json.dumps({"model": "mock", "prompt": json.dumps(script), "max_tokens": tokens, "stream": True})


def count_tokens(client):
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    client.request("POST", PATH, body(5, pause=0.01), headers)
    content = client.getresponse().read()
    assert content.endswith(DONE), content
    return content.count(b" token")


def test_openais_client_gets_whole_answers_or_an_exception(gateway):
    whole, streamed, cut, empty, empty_stream = ask_openai(
        gateway.url,
        {"stream": False},
        {"stream": True},
        {"stream": True, "die_after": 2, "pause": 0.05},
        {"stream": False, "die_after": 0},
        {"stream": True, "die_after": 0},
    )
    assert whole == streamed == [5, None]
    assert cut[0] and cut[1] == "APIError"
    assert empty[1] in (500, 502, 503) and empty_stream[1] in (500, 502, 503, "APIError")
    assert ask_openai(gateway.url, {"stream": True}, key="wrong") == [[0, 401]]


def test_without_the_gateway_the_same_failures_look_like_success(engine):
    with proxies.proxy("0.23.0.post1", engine) as (port, _):
        cut, empty = ask_openai(f"http://127.0.0.1:{port}", *({"stream": True, "die_after": n} for n in (1, 0)))
    assert cut == [3, None]  # the proxy tried three times, and sent the first token of each
    assert empty == [0, None]


def test_a_disconnect_reaches_the_engine(gateway, engine):
    headers = f"Authorization: Bearer {KEY}\r\nContent-Type: application/json\r\n"
    client = gateway.send(post(PATH, body(100_000, pause=0.05).encode(), headers.encode()))
    assert client.response().status == 200
    assert http(f"http://127.0.0.1:{engine}/open") != (200, '{"open": 0}')
    client.close()
    until(lambda: http(f"http://127.0.0.1:{engine}/open") == (200, '{"open": 0}'))


def test_a_kept_connection_outlasts_uvicorns_idle_limit(gateway):
    client = HTTPConnection("127.0.0.1", gateway.port, timeout=60)
    assert count_tokens(client) == 5
    time.sleep(5.5)
    assert count_tokens(client) == 5


def test_no_request_fails_while_proxies_are_replaced_and_killed(tmp_path, engine):
    counts, stop = [], threading.Event()

    def keep_asking():
        client = HTTPConnection("127.0.0.1", gateway.port, timeout=60)
        while not stop.is_set():
            counts.append(count_tokens(client))

    with Gateway(tmp_path, key=KEY) as gateway, ThreadPoolExecutor(8) as pool, ExitStack() as stack:
        slots = [stack.enter_context(ExitStack()) for _ in range(2)]
        stack.callback(stop.set)
        clients = []
        for new, old in [(0, 1), (1, 0)] * 3:
            port, _ = slots[new].enter_context(proxies.proxy("0.23.0.post1", engine))
            gateway.switch(port, f"proxy.{new}.0")
            until(lambda old=old: f"proxy.{old}.0" not in gateway.requests)
            slots[old].close()  # with SIGKILL
            clients = clients or [pool.submit(keep_asking) for _ in range(8)]
            enough = len(counts) + 50
            until(lambda enough=enough, clients=clients: len(counts) > enough or any(c.done() for c in clients))
        stop.set()
        for client in clients:
            client.result()
    assert len(counts) > 300 and set(counts) == {5}
