"""`fleet bench` beside `vllm bench serve`, on real vLLM on the CPU, with prefill and decode behind the proxy."""

import json
import os
import shlex
import statistics
import tempfile

import fleet
from bench.measure import verdict
from fleet.measure import answers
from tests.lab import Lab
from tests.real.support import REAL
from tests.real.test_fleet import cpu_pd

INPUT_LEN, OUTPUT_LEN, CONCURRENCY, REQUESTS, SECONDS, ROUNDS = 128, 16, 2, 20, 45, 2
FIGURES = ("output tokens/s", "median TTFT, ms", "median TPOT, ms")


def theirs(host, endpoint, seed):
    words = [REAL / "venv/bin/vllm", "bench", "serve", "--backend", "openai", "--base-url", endpoint]
    words += ["--model", REAL / "model", "--served-model-name", "smol", "--dataset-name", "random", "--seed", seed]
    words += ["--random-input-len", INPUT_LEN, "--random-output-len", OUTPUT_LEN, "--ignore-eos", "--temperature", 0]
    words += ["--num-prompts", REQUESTS, "--max-concurrency", CONCURRENCY, "--ready-check-timeout-sec", 0]
    words += ["--save-result", "--result-filename", "/tmp/theirs.json", "--disable-tqdm"]
    host.run(shlex.join(map(str, words)), timeout=900)
    found = json.loads(host.read("/tmp/theirs.json"))
    assert found["completed"] == REQUESTS
    return found["output_throughput"], found["median_ttft_ms"], found["median_tpot_ms"]


def ours(deployment):
    run = deployment.bench(input_len=INPUT_LEN, output_len=OUTPUT_LEN, concurrency=CONCURRENCY, seconds=SECONDS)
    assert run.valid, run.problems
    return run.best.output_tokens_per_s, run.best.ttft_ms["p50"], run.best.tpot_ms["p50"]


def main():
    with tempfile.TemporaryDirectory() as home, Lab() as lab:
        os.environ["FLEET_HOME"] = home
        answers.PROMPTS = answers.PROMPTS[:1]  # they come before the load, and take over a minute on a CPU
        with fleet.load(cpu_pd(lab, {"p": ["prefill", "proxy"], "d": ["decode"]})) as deployment:
            endpoint = deployment.up().endpoint
            rounds = [(ours(deployment), theirs(lab.hosts["p"], endpoint, seed)) for seed in range(ROUNDS)]
            deployment.down()
    print(f"| mean of {ROUNDS} runs in turns | fleet | vLLM | difference | each pair |\n|---|---|---|---|---|")
    differences = []
    for index, name in enumerate(FIGURES):
        pairs = [(one[index], other[index]) for one, other in rounds]
        own, peer = map(statistics.fmean, zip(*pairs, strict=True))
        differences.append(own / peer - 1)
        each = ", ".join(f"{one:.1f} and {other:.1f}" for one, other in pairs)
        print(f"| {name} | {own:.1f} | {peer:.1f} | {differences[-1]:+.1%} | {each} |")
    verdict(max(map(abs, differences)) <= 0.1, "all three agree within 10%")


if __name__ == "__main__":
    main()
