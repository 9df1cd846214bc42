"""The long form of the fault suite. `python -m tests.chaos --help` has its options."""

import argparse
import dataclasses
import json
import multiprocessing
import os
import queue
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import rounds
from tests.chaos.faults import FAULTS
from tests.chaos.schedule import PHASES, Result, draw
from tests.chaos.tables import tables
from tests.chaos.world import World
from tests.lab import Lab, require

BATCH = 250


def work(waiting, results):
    """Plays rounds in one lab, as a real one is used again and again, until a failure spoils it."""
    due = waiting.get()
    while due:
        with tempfile.TemporaryDirectory() as home, Lab() as lab:
            os.environ.update(HOME=home, FLEET_HOME=f"{home}/fleet", DOCKER_HOST=f"unix://{home}/no-engine")
            os.environ.pop("SSH_AUTH_SOCK", None)
            world = World(lab, due.docker)
            while due and due.docker == world.docker:
                result = rounds.run(world, due)
                results.put(result)
                due = waiting.get()
                if result.error:
                    break


def play_all(planned, labs):
    waiting, results = multiprocessing.Queue(), multiprocessing.Queue()
    waiting.cancel_join_thread()
    workers = [multiprocessing.Process(target=work, args=(waiting, results)) for _ in range(min(labs, len(planned)))]
    for worker in workers:
        worker.start()
    # Rounds with Docker come together, so that labs are seldom rebuilt; but in batches, so that a part has every kind.
    for due in [*sorted(planned, key=lambda due: (due.number // BATCH, not due.docker)), *[None] * labs]:
        waiting.put(due)
    try:
        while any(worker.is_alive() for worker in workers) or not results.empty():
            try:
                yield results.get(timeout=1)
            except queue.Empty:
                continue
    finally:
        for worker in workers:
            worker.terminate()


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--labs", type=int, default=8, help="how many run side by side")
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="play these rounds")
    parser.add_argument("--phase", choices=PHASES, help="strike only this command")
    parser.add_argument("--fault", choices=FAULTS, help="inject only this fault")
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="add each result to it, and skip the rounds that it has"
    )
    return parser.parse_args()


def show(result):
    fields = {key: value for key, value in dataclasses.asdict(result).items() if value or key in ("number", "exit")}
    fields.pop("error", None)
    print("FAIL" if result.error else "ok  ", json.dumps(fields), result.error, flush=True)


def main():
    options = parse_options()
    os.environ["CI"] = "true"  # asked for by name, so never skipped
    require("dockerd", "sudo")
    numbers = options.only or range(options.rounds)
    planned = {(options.seed, number): draw(options.seed, number, options.phase, options.fault) for number in numbers}
    began, results = time.monotonic(), []
    with open(options.results or os.devnull, "a+", buffering=1, encoding="utf-8") as file:
        file.seek(0)
        stored = [Result(**json.loads(line)) for line in file]
        results += [result for result in stored if planned.pop((result.seed, result.number), None)]
        for result in play_all(list(planned.values()), options.labs):
            results.append(result)
            file.write(json.dumps(dataclasses.asdict(result)) + "\n")
            show(result)
    failed = sorted(result.number for result in results if result.error)
    print(f"\n{tables(results)}\n\n{time.monotonic() - began:.0f} s for {len(planned)} rounds")
    print(f"{len(results) - len(failed)} passed, {len(failed)} failed, {len(numbers) - len(results)} not played")
    if failed:
        print("Failed:", *failed)
    return bool(failed) or len(results) != len(numbers)


if __name__ == "__main__":
    sys.exit(main())
