"""A 2 x 2 sweep on real vLLM on the CPU. A decoder that runs four requests at once must beat one that runs one."""

import os
import tempfile

import fleet
from bench.measure import verdict
from tests.lab import Lab
from tests.real.test_fleet import cpu_pd

P, D = "roles.prefill.args.max-num-batched-tokens", "roles.decode.args.max-num-seqs"


def main():
    with tempfile.TemporaryDirectory() as home, Lab() as lab:
        os.environ["FLEET_HOME"] = home
        with fleet.load(cpu_pd(lab, {"p": ["prefill", "proxy"], "d": ["decode"]})) as deployment:
            done = deployment.sweep(
                [f"{P}=1024,2048", f"{D}=1,4"], input_len=64, output_len=24, concurrency=4, seconds=10
            )
    print("| measures | settings | requests/s |\n|---|---|---|")
    for one in done.candidates:
        print(f"| {one.part} | {' '.join(one.set)} | {one.problem or one.requests_per_s} |")
    verdict(bool(done.best) and f"{D}=4" in done.best.set and done.loads <= 3, f"a winner after {done.loads} loads")


if __name__ == "__main__":
    main()
