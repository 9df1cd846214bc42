"""Whole processes, timed in turns so that a noisy minute costs them all alike."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

FLEET = Path(sys.executable).with_name("fleet")
# A small process of its own, because a child's peak memory starts at its parent's.
STOPWATCH = """
import os, sys, time
began = time.perf_counter()
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, used = os.wait4(pid, 0)
print(status, time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
"""


class Figures(NamedTuple):
    seconds: float
    cpu: float  # of the process and the children that it waited for; the hosts' is not in it
    megabytes: float  # peak resident memory of the largest of those


def timed(argv, **options):
    """Runs a command, which must succeed. Returns its figures and its output."""
    with tempfile.TemporaryFile() as output:
        words = [sys.executable, "-S", "-c", STOPWATCH, *argv]
        report = subprocess.check_output(words, stdin=subprocess.DEVNULL, stderr=output, **options)
        output.seek(0)
        text = output.read().decode(errors="replace")
    status, *figures = map(float, report.split())
    if status:
        sys.exit(f"{argv} failed:\n{text[-3000:]}")
    return Figures(*figures), text


def medians(commands, runs):
    """`commands` maps names to functions that return Figures."""
    samples = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            samples[name].append(command())
    found = {name: Figures(*map(statistics.median, zip(*rows, strict=True))) for name, rows in samples.items()}
    print(f"| median of {runs} | seconds | range | controller CPU s | peak MB |\n|---|---|---|---|---|")
    for name, row in found.items():
        spread = f"{min(samples[name]).seconds:.2f} to {max(samples[name]).seconds:.2f}"
        print(f"| {name} | {row.seconds:.2f} | {spread} | {row.cpu:.2f} | {row.megabytes:.0f} |")
    print()
    return found


def verdict(met, text):
    print(f"{'met   ' if met else 'MISSED'}  {text}", flush=True)
