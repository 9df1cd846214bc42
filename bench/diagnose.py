"""Time and peak memory of `fleet diagnose` on large logs: python bench/diagnose.py [MEGABYTES]"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time

CAUSE = "RuntimeError: NPU out of memory. Tried to allocate 226.00 MiB"
WORDS = "the of and model chip token answer why how list write short story code sum this that into over night".split()  # noqa: SIM905


def serving(rng):
    head = f"(APIServer pid=7) INFO 01-02 03:{rng.randrange(60):02}:{rng.randrange(60):02}"
    return (
        f"{head} [loggers.py:257] Engine 000: Avg prompt throughput: {rng.random() * 9e3:.1f} tokens/s\n"
        f"{head} [async_llm.py:270] Added request chatcmpl-{rng.getrandbits(128):032x}.\n"
        f'(APIServer pid=7) INFO:     203.0.113.5:{rng.randrange(65536)} - "POST /v1/completions HTTP/1.1" 200 OK\n'
    )


def tracebacks(rng):
    head = f"(APIServer pid=7) ERROR 01-02 03:04:{rng.randrange(60):02} [serving.py:1]"
    frames = f'{head}   File "/vllm/entrypoints/serving.py", line 40, in create\n{head}     parse(request)\n' * 6
    return f"{head} Traceback (most recent call last):\n{frames}{head} ValueError: bad tool call\n{serving(rng)}"


def prompts(rng):
    """No two alike, which is the slow case."""
    prompt = " ".join(rng.choices(WORDS, k=30))
    return f"(APIServer pid=7) INFO 01-02 03:04:05 [logger.py:40] Received request: prompt: '{prompt}'\n{serving(rng)}"


def measure(lines, megabytes):
    rng = random.Random(1)
    with tempfile.NamedTemporaryFile("w") as log:
        log.write("INFO:     Application startup complete.\n")
        while log.tell() < megabytes * 1e6:
            log.write("".join(lines(rng) for _ in range(500)))
        log.write(f"{CAUSE}\n")
        log.flush()
        began = time.monotonic()
        child = subprocess.Popen(
            [sys.executable, "-m", "fleet", "diagnose", log.name, "--json"], stdout=subprocess.PIPE
        )
        answer = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    assert answer["cause"]["line"] == CAUSE, answer
    wall, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    print(
        f"{lines.__name__:11} {megabytes} MB  {wall:5.1f} s  ({cpu:.1f} s of CPU)  {usage.ru_maxrss / 1024:.0f} MB peak"
    )


if __name__ == "__main__":
    for kind in (serving, tracebacks, prompts):
        measure(kind, int(sys.argv[1]) if sys.argv[1:] else 1000)
