"""A 4 x 4 sweep on stand-ins of random capacities, beside all 16 pairs measured end to end. It needs no root.

python -m bench.sweep [SEED...]
"""

import itertools
import os
import random
import sys
import tempfile

import fleet
from bench.measure import verdict

P, D = "roles.prefill.env.FLEET_SIM_PREFILL_TOKENS", "roles.decode.env.FLEET_SIM_SEQUENCE_SECONDS"
WORK = {"input_len": 256, "output_len": 16, "seconds": 2, "concurrency": 32}
INVENTORY = {
    "name": "sweep",
    "hardware": "ascend-a3",
    "model": "/weights/model",
    "env": {"FLEET_SIM_LOAD_SECONDS": "0"},
    "hosts": {
        "a": {"address": "198.51.100.1", "roles": ["prefill", "proxy"]},
        "b": {"address": "198.51.100.2", "roles": ["decode"]},
    },
}


def end_to_end(settings):
    with fleet.load(INVENTORY, set=settings, sim=True) as deployment:
        deployment.up()
        run = deployment.bench(**WORK)
    assert run.valid, run.problems
    return run.best.requests_per_s


def trial(seed):
    """The two sides' capacities overlap, so either can be the limit."""
    draw = random.Random(seed)
    values = {P: draw.sample(range(4000, 14000), 4), D: [n / 10**5 for n in draw.sample(range(80, 400), 4)]}
    with fleet.load(INVENTORY, sim=True) as deployment:
        try:
            done = deployment.sweep([f"{key}={','.join(map(str, own))}" for key, own in values.items()], **WORK)
            pairs = itertools.product(*([f"{key}={value}" for value in own] for key, own in values.items()))
            speeds = {pair: end_to_end(pair) for pair in pairs}
        finally:
            deployment.down()
    share = speeds[tuple(done.best.set)] / max(speeds.values())
    print(
        f"| {seed} | {done.loads} | {min(speeds.values()):.1f} to {max(speeds.values()):.1f} | {share:.1%} |",
        flush=True,
    )
    return done.loads, share


def main():
    print("| seed | loads, with the first | requests/s of the 16 | the winner, of the best |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        os.environ["FLEET_HOME"] = home
        loads, shares = zip(*(trial(int(seed)) for seed in sys.argv[1:] or "123"), strict=True)
    verdict(max(loads) <= 5 and min(shares) >= 0.95, "at most 5 loads, and a winner within 5% of the best")


if __name__ == "__main__":
    main()
