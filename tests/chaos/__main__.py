"""The long form of the fault suite: python -m tests.chaos [--rounds 200] [--seed 1] [--labs 6] [--only N...]"""

import argparse
import dataclasses
import json
import multiprocessing
import os
import queue
import statistics
import sys
import tempfile
import time

from tests.chaos import rounds
from tests.chaos.world import World
from tests.lab import Lab, require


def work(seed, waiting, results):
    """Plays rounds in one lab, as a real one is used again and again, until a failure spoils it."""
    number = waiting.get()
    while number is not None:
        with tempfile.TemporaryDirectory() as home, Lab() as lab:
            os.environ.update(HOME=home, FLEET_HOME=f"{home}/fleet", DOCKER_HOST=f"unix://{home}/no-engine")
            os.environ.pop("SSH_AUTH_SOCK", None)
            world = World(lab)
            while number is not None:
                result = rounds.run(world, seed, number)
                results.put(result)
                number = waiting.get()
                if result.error:
                    break


def play_all(seed, numbers, labs):
    waiting, results = multiprocessing.Queue(), multiprocessing.Queue()
    workers = [multiprocessing.Process(target=work, args=(seed, waiting, results), daemon=True) for _ in range(labs)]
    for number in [*numbers, *[None] * labs]:
        waiting.put(number)
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers) or not results.empty():
        try:
            yield results.get(timeout=1)
        except queue.Empty:
            continue


def summarise(results):
    print("\n| fault | rounds | struck a running command | exit codes | failed |\n|---|---|---|---|---|")
    groups = {}
    for result in sorted(results, key=lambda result: (result.number < 0, abs(result.number))):
        groups.setdefault(result.fault + " (logs -f)" * (result.number < 0), []).append(result)
    for name, group in groups.items():
        exits = [result.exit for result in group if result.exit is not None]
        codes = ", ".join(f"{code} ×{exits.count(code)}" for code in sorted(set(exits)))
        landed, failed = sum(each.landed for each in group), sum(bool(each.error) for each in group)
        print(f"| {name} | {len(group)} | {landed} | {codes} | {failed} |")
    for name in ("noticed", "unknown", "lock_wait"):
        if seconds := [getattr(result, name) for result in results if getattr(result, name)]:
            print(f"{name}: {len(seconds)} times, median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s")
    print(f"log lines checked: {sum(result.lines for result in results)}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    parser.add_argument("--rounds", type=int, default=200, help="against up and down; a tenth as many test logs -f")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--labs", type=int, default=6, help="how many run side by side")
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="play these rounds again")
    options = parser.parse_args()
    os.environ["CI"] = "true"  # asked for by name, so never skipped
    require("dockerd", "sudo")
    numbers = options.only or list(range(-(options.rounds // 10), options.rounds))
    began, results = time.monotonic(), []
    for result in play_all(options.seed, numbers, min(options.labs, len(numbers))):
        results.append(result)
        fields = {
            key: value
            for key, value in dataclasses.asdict(result).items()
            if (value or key == "exit") and key != "error"
        }
        print("FAIL" if result.error else "ok  ", json.dumps(fields), result.error, flush=True)
    summarise(results)
    passed = sum(not result.error for result in results)
    print(f"{time.monotonic() - began:.0f} s\n{passed} passed, {len(numbers) - passed} failed")
    return passed != len(numbers)


if __name__ == "__main__":
    sys.exit(main())
