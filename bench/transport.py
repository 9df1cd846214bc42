"""The transport alone, against the lab's sshd on loopback. Needs root.

python -m bench.transport [HOSTS...]
"""

import resource
import statistics
import sys
import time

from fleet.inventory import Ssh
from fleet.remote import store
from fleet.ssh import Pool
from tests.lab import Lab

LINES = 2_000_000


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def many_hosts(targets):
    cpu = time.process_time()
    with Pool(targets) as pool:

        def step():
            pool.all(targets, lambda host: pool.link(host).run(["true"]))

        first = seconds(step)
        later = statistics.median(seconds(step) for _ in range(5))
        closing = seconds(pool.close)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{len(targets):4} hosts: connect and run {first:.2f} s, next command {later * 1000:.0f} ms, "
        f"close {closing:.2f} s, controller CPU {time.process_time() - cpu:.2f} s, peak {memory:.0f} MB"
    )


def one_host(link):
    def follow():
        items = link.lines(["sh", "-c", f"yes {'x' * 99} | head -n {LINES}"])
        assert sum(item.get("out", b"").count(b"\n") for item in items) == LINES

    print(f"call: {statistics.median(seconds(lambda: link.call(store.boot_id)) for _ in range(200)) * 1000:.2f} ms")
    print(f"lines of 100 bytes: {LINES / seconds(follow):,.0f} a second")


def main(counts):
    with Lab() as lab:
        _, addresses = lab.crowd(max(counts))
        targets = {address: Ssh(host=address, **lab.ssh("bob")) for address in addresses}
        with Pool(targets) as pool:
            one_host(pool.link(addresses[0]))
        for count in counts:
            many_hosts({address: targets[address] for address in addresses[:count]})


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [1, 16, 64, 256])
