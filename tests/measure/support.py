"""Made-up results, and simulated services to measure."""

import contextlib
import json
import subprocess
import sys

from fleet.measure.results import Point, Run
from tests.sim.test_shapes import simulated, written

PD = "roles: {prefill: {hosts: [a], tp: 4}, decode: {hosts: [b], tp: 4}, proxy: {hosts: [a]}}\n"
QUICK = {"input_len": 64, "output_len": 12, "seconds": 0.5}


def result(sent, ttft=0.1, tpot=0.01, tokens=11, purpose="load", problem="", **more):
    first, last = sent + ttft, sent + ttft + tpot * (tokens - 1)
    marks = [] if problem else [[first, 1], [last, tokens]][:tokens]
    fixed = {"prompt_tokens": 100, "shed": False, "wrong_answer": None}
    own = {"purpose": purpose, "sent": sent, "ended": last, "marks": marks, "tokens": tokens, "problem": problem}
    return {**fixed, **own, **more}


def point(concurrency=8, speed=100.0, noise=1.0, **more):
    times = {"p50": 50.0, "p90": 60.0, "p99": 70.0}
    noises = dict.fromkeys(("output_tokens_per_s", "ttft_ms", "tpot_ms"), noise) if noise else {}
    return Point(concurrency, None, 50, 0, 10, 100, 10, speed / 10, speed, times, times, noises, **more)


def run(number="1", points=None, **changes):
    points = points or [point()]
    keys = {"name": "demo", "time": 0, "simulated": False, "part": "service", "problems": [], "warnings": []}
    keys |= {"workload": {"input_len": 100, "output_len": 10, "prefix": 0, "dataset": None, "slo": None}}
    keys |= {"revision": 1, "images": [], "commits": {}, "settings": {}, "answers": []}
    return Run(**{**keys, "run": number, "points": points, "best": points[-1], **changes})


@contextlib.contextmanager
def service(folder, text=PD, *overrides):
    with simulated(written(folder, text), *overrides) as deployment:
        deployment.up()
        yield deployment


def cli(*words, expect=0, **options):
    done = subprocess.run([sys.executable, "-m", "fleet", *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == expect and "Traceback" not in done.stderr, done.stdout + done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr
