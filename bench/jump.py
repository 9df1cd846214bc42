"""What a transfer costs the controller through a jump host, against the lab's sshd. Needs root.

python -m bench.jump
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import fleet
from tests.lab import Lab

BULK_MB = 200
RUNS = 3


def cpu_seconds(source, dest, inventory):
    start = time.process_time()
    (copied,) = fleet.cp(source, dest, which=inventory).values()
    assert copied.bytes_sent == BULK_MB * 10**6, copied
    return time.process_time() - start


def main():
    with Lab() as lab, tempfile.TemporaryDirectory() as scratch:
        gate, host = lab.add_all(2)
        bulk = Path(scratch, "bulk")
        bulk.write_bytes(os.urandom(BULK_MB * 10**6))
        for route, more in {"direct": {}, "jump": {"jump": f"root@{gate.address}"}}.items():
            inventory = lab.inventory(route, hosts={host.name: {}}, ssh=lab.ssh(**more))
            names = [f"{route}{run}" for run in range(RUNS)]
            up = statistics.median(cpu_seconds(bulk, f"all:/{name}", inventory) for name in names)
            down = statistics.median(cpu_seconds(f"all:/{name}", Path(scratch), inventory) for name in names)
            print(f"{route}, {BULK_MB} MB: {up:.2f} s of the controller's CPU to send, and {down:.2f} s to collect")


if __name__ == "__main__":
    main()
