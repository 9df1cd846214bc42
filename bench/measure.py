"""Whole processes, timed in turns so that a noisy minute costs them all alike."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FLEET = Path(sys.executable).with_name("fleet")


class Figures(NamedTuple):
    seconds: float
    cpu: float  # of the process and the children that it waited for; the hosts' is not in it
    megabytes: float  # peak resident memory of the largest of those


def timed(argv, **options):
    """Runs a command, which must succeed. Returns its figures and its output."""
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read().decode(errors="replace")
    if process.returncode:
        sys.exit(f"{argv} exited with {process.returncode}:\n{text[-3000:]}")
    return Figures(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6), text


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
