"""The gateway in front of vllm-ascend's real proxy, beside that proxy alone. The engine is a mock; all is on loopback.

python -m bench.gateway [--only first-token|cpu|memory] [--proxy RELEASE] [--python PATH]
"""

import argparse
import asyncio
import json
import re
import resource
import statistics
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

from bench.measure import verdict
from tests.gateway import proxies
from tests.gateway.support import DONE, END, Gateway, post
from tests.real.support import http

PATH = "/v1/completions"
FIRST_TOKENS = 1000
ROUNDS = 3
# Streams, tokens in each, and seconds between tokens. One stream is the worst case: each chunk wakes the process.
LOADS = ((1, 500, 0.01), (32, 250, 0.04))
MANY_STREAMS, HOLD_SECONDS, MANY_PAUSE = 1000, 60, 0.5


def body(tokens, **script):
    return json.dumps({"model": "mock", "prompt": json.dumps(script), "max_tokens": tokens, "stream": True})


def cpu_seconds(pid):
    """Of the main thread, to the nanosecond. That is all of the gateway's, and at most all of the proxy's."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def megabytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def first_token_ms(client):
    began = time.perf_counter()
    client.request("POST", PATH, body(2, pause=0.002).encode(), {"Content-Type": "application/json"})
    response = client.getresponse()
    first = response.readline()
    took = time.perf_counter() - began
    assert b" token" in first and response.read().endswith(DONE)
    return took * 1000


def time_to_first_token(proxy_port, gateway):
    clients = [HTTPConnection("127.0.0.1", port, timeout=60) for port in (proxy_port, gateway.port)]
    pairs = [[first_token_ms(client) for client in clients] for _ in range(50 + FIRST_TOKENS)][50:]
    alone, behind = (statistics.quantiles(times, n=10) for times in zip(*pairs, strict=True))
    print(f"| first token, {FIRST_TOKENS} requests each in turns | median ms | 90th percentile |\n|---|---|---|")
    print(f"| the proxy alone | {alone[4]:.2f} | {alone[8]:.2f} |")
    print(f"| through the gateway | {behind[4]:.2f} | {behind[8]:.2f} |\n")
    verdict(behind[4] - alone[4] < 2, f"the gateway adds {behind[4] - alone[4]:.2f} ms to the median (under 2)\n")


class Stream:
    """Reads one streamed completion, and counts its tokens."""

    def __init__(self):
        self.tokens = 0

    async def read(self, port, tokens, **script):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            writer.write(post(PATH, body(tokens, **script).encode(), b"Content-Type: application/json\r\n"))
            while not (event := await reader.readuntil(b"\n\n")).endswith(DONE):
                self.tokens += event.count(b" token")
            await reader.readuntil(END)
            assert self.tokens == tokens
        finally:
            writer.close()


def microseconds_per_chunk(port, pid, streams, tokens, pause):
    async def read(number):
        await asyncio.sleep(pause * number / streams)
        await Stream().read(port, tokens, pause=pause)

    async def read_all():
        await asyncio.gather(*map(read, range(streams)))

    before = cpu_seconds(pid)
    asyncio.run(read_all())
    return (cpu_seconds(pid) - before) / (streams * tokens) * 1e6


def cpu_per_chunk(proxy_port, proxy_pid, gateway):
    arms, ratios = [(proxy_port, proxy_pid), (gateway.port, gateway.process.pid)], []
    print(f"| CPU µs for each chunk, median of {ROUNDS} in turns | the proxy alone | the gateway | ratio |")
    print("|---|---|---|---|")
    for load in LOADS:
        rounds = [[microseconds_per_chunk(*arm, *load) for arm in arms] for _ in range(ROUNDS)]
        proxy, ours = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(ours / proxy)
        print(f"| {load[0]} at {1 / load[2]:.0f} tokens a second | {proxy:.0f} | {ours:.0f} | {ours / proxy:.2f} |")
    print()
    verdict(max(ratios) < 0.5, f"a chunk costs at most {max(ratios):.2f} of the proxy's CPU (under 0.5)\n")


async def hold_streams(gateway, engine):
    """Opens the streams a few at a time, because the proxy is slow to take a crowd. Each must live to the end."""
    pid, streams, tasks = gateway.process.pid, [], []
    script = {"pause": MANY_PAUSE, "hold": True}

    def sample(when):
        ended = [task for task in tasks if task.done()]
        assert not ended, ended[0]
        print(
            f"| {when} | {sum(gateway.requests.values())} | {sum(s.tokens for s in streams)} | {megabytes(pid):.1f} |"
        )
        return megabytes(pid)

    print("| memory | open streams | chunks so far | the gateway's MB |\n|---|---|---|---|")
    sample("before")
    while len(streams) < MANY_STREAMS:
        batch = [Stream() for _ in range(20)]
        streams += batch
        tasks += [asyncio.create_task(stream.read(gateway.port, 10**6, **script)) for stream in batch]
        deadline = time.monotonic() + 120
        while not all(stream.tokens for stream in batch):
            assert time.monotonic() < deadline, "a stream did not begin"
            await asyncio.sleep(0.01)
    sizes = [sample("all are open")]
    http(f"http://127.0.0.1:{engine}/release")
    for third in (1, 2, 3):
        counts = [stream.tokens for stream in streams]
        await asyncio.sleep(HOLD_SECONDS / 3)
        assert all(stream.tokens > count for stream, count in zip(streams, counts, strict=True)), "a stream stalled"
        sizes.append(sample(f"after {HOLD_SECONDS * third // 3} s"))
    print()
    growth = max(sizes) - sizes[0]
    verdict(growth < 1, f"with {MANY_STREAMS} streams, memory grows by {growth:.2f} MB in {HOLD_SECONDS} s (under 1)")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gateway", description=__doc__)
    parser.add_argument("--only", choices=("first-token", "cpu", "memory"))
    parser.add_argument("--proxy", choices=proxies.SCRIPTS, default="0.23.0.post1", help="vllm-ascend's release")
    parser.add_argument("--python", default=sys.executable, help="the Python that runs the gateway")
    options = parser.parse_args()
    if not (proxies.PYTHON.exists() and proxies.SCRIPTS[options.proxy].exists()):
        sys.exit("This needs the real proxy. Run scripts/install-real.sh vllm upstream first.")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with (
        tempfile.TemporaryDirectory() as folder,
        proxies.engine() as engine,
        proxies.proxy(options.proxy, engine) as (port, pid),
        Gateway(folder, python=options.python) as gateway,
    ):
        gateway.switch(port)
        print(f"vllm-ascend {options.proxy}\n")
        if options.only in (None, "first-token"):
            time_to_first_token(port, gateway)
        if options.only in (None, "cpu"):
            cpu_per_chunk(port, pid, gateway)
        if options.only in (None, "memory"):
            asyncio.run(hold_streams(gateway, engine))


if __name__ == "__main__":
    main()
