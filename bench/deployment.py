"""The verbs that look at a running deployment. The engines are stand-ins; sshd and the supervisor are real."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from bench.measure import FLEET, medians, timed, verdict
from tests.lab import Lab
from tests.lab.furnished import stage_sample

LIBRARIES = "import fabric, yaml, jinja2, rich.console, pydantic, typer, tenacity"
RANKS, SECONDS, LINES_A_SECOND = 16, 30, 100_000
# A numbered line of 100 bytes. It waits for /go, and then keeps to its rate.
WRITER = """
import os, sys, time
count, rate = map(int, sys.argv[1:])
print("waiting", flush=True)
while not os.path.exists("/go"):
    time.sleep(0.02)
began = time.monotonic()
for first in range(0, count, 125):
    time.sleep(max(0, began + first / rate - time.monotonic()))
    os.write(1, b"".join(b"%09d %s\\n" % (n, b"x" * 89) for n in range(first, min(first + 125, count))))
time.sleep(3600)
"""


def idle(runs):
    with Lab() as lab:
        inventory = stage_sample(lab, "a3-2node")
        lab.fleet("up", inventory)

        def up_again():
            figures, text = timed([FLEET, "up", inventory, "--json"])
            if json.loads(text[text.index("{\n") :])["changed"]:
                sys.exit(f"the second `up` changed something:\n{text}")
            return figures

        commands = {
            "imports": lambda: timed([sys.executable, "-c", LIBRARIES])[0],
            "status": lambda: timed([FLEET, "status"])[0],
            "up": up_again,
        }
        for command in commands.values():
            command()
        found = medians(commands, runs * 5)  # they are short, and so noisy
        lab.fleet("down")
    for verb in ("status", "up"):
        ratio = found[verb].seconds / found["imports"].seconds
        verdict(ratio <= 2, f"`{verb}` takes {ratio:.2f}x the time to import the libraries (target: at most 2x)")


def logs():
    count = LINES_A_SECOND // RANKS * SECONDS
    with Lab() as lab:
        hosts = lab.add_all(2)
        for host in hosts:
            host.write("/writer.py", WRITER)
        command = ["python3", "/writer.py", str(count), str(LINES_A_SECOND // RANKS)]
        roles = {
            f"r{rank}": {"hosts": [hosts[rank % 2].name], "command": command, "ready": {"log": "waiting"}}
            for rank in range(RANKS)
        }
        lab.fleet("up", lab.inventory("chatty", roles=roles, verify=False))
        with subprocess.Popen([FLEET, "logs", "-f"], stdout=subprocess.PIPE) as follower:
            patience = threading.Timer(SECONDS * 4, follower.kill)
            patience.start()
            try:
                for _ in range(RANKS):
                    follower.stdout.readline()
                for host in hosts:
                    host.write("/go", "")
                began, cpu = time.monotonic(), _cpu_seconds(follower.pid)
                received, memory = _count_in_order(follower, RANKS * count)
                took, cpu = time.monotonic() - began, _cpu_seconds(follower.pid) - cpu
            finally:
                patience.cancel()
                follower.kill()
        lab.fleet("down")
    print(f"{received:,} lines in {took:.2f} s, for {cpu:.1f} s of the follower's CPU")
    print(f"its memory at each tenth of them, in MB: {' '.join(f'{size:.0f}' for size in memory)}\n")
    verdict(received == RANKS * count, f"{RANKS * count - received} lines lost or out of order (target: none)")
    verdict(took < SECONDS + 1, f"{took - SECONDS:.2f} s behind after {SECONDS} s at {LINES_A_SECOND:,} lines a second")
    verdict(bool(memory) and max(memory) < memory[0] * 1.1, "memory stays within 10% of what it was at the first tenth")


def _count_in_order(follower, total):
    expected, received, memory = {}, 0, []
    for line in follower.stdout:
        rank, _, text = line.partition(b" | ")
        if text[:9] != b"%09d" % expected.get(rank, 0):
            break
        expected[rank] = expected.get(rank, 0) + 1
        received += 1
        if received % (total // 10) == 0:
            pages = int(Path(f"/proc/{follower.pid}/statm").read_text().split()[1])
            memory.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
        if received == total:
            break
    return received, memory


def _cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
