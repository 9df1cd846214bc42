"""Bulk data through a jump host, against the lab's sshd. Needs root.

python -m bench.jump
"""

import statistics
import time

from fleet.inventory import Ssh
from fleet.ssh import Pool
from tests.lab import Lab

BULK_MB = 100
RUNS = 3


def download(link):
    with link.pipe(["head", "-c", f"{BULK_MB}000000", "/dev/zero"]) as pipe:
        assert sum(map(len, iter(pipe.read, b""))) == BULK_MB * 10**6


def upload(link):
    block = bytes(10**6)
    with link.pipe(["sh", "-c", "cat >/dev/null"]) as pipe:
        assert all(pipe.write(block) for _ in range(BULK_MB)) and pipe.finish().rc == 0


def cpu_seconds(action, link):
    start = time.process_time()
    action(link)
    return time.process_time() - start


def main():
    with Lab() as lab:
        gate, host = lab.add_all(2)
        direct = Ssh(host=host.address, **lab.ssh())
        with Pool({"direct": direct, "jump": direct.model_copy(update={"jump": f"root@{gate.address}"})}) as pool:
            for route in pool.targets:
                for action in (download, upload):
                    cpu = statistics.median(cpu_seconds(action, pool.link(route)) for _ in range(RUNS))
                    print(f"{route}, {action.__name__} of {BULK_MB} MB: {cpu:.2f} s of the controller's CPU")


if __name__ == "__main__":
    main()
