"""The transport alone, against the lab's sshd on loopback. Needs root.

python -m bench.transport [HOSTS...]
"""

import resource
import statistics
import subprocess
import sys
import time

from fleet.inventory import Ssh
from fleet.ssh import Pool
from tests.lab import Lab

BULK_MB = 1000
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


def one_host(link, ssh):
    openssh = ["ssh", "-F", "none", "-c", "aes128-gcm@openssh.com", "-i", ssh.key, "-l", ssh.user]
    openssh += ["-o", f"UserKnownHostsFile={ssh.known_hosts}", ssh.host]
    block, source, sink = bytes(10**6), f"head -c {BULK_MB}000000 /dev/zero", "cat >/dev/null"

    def upload():
        with link.pipe(["sh", "-c", sink]) as pipe:
            assert all(pipe.write(block) for _ in range(BULK_MB)) and pipe.finish().rc == 0

    def upload_with_openssh():
        with subprocess.Popen([*openssh, sink], stdin=subprocess.PIPE) as process:
            process.stdin.writelines(block for _ in range(BULK_MB))
        assert process.returncode == 0

    def download():
        with link.pipe(source.split()) as pipe:
            assert sum(map(len, iter(pipe.read, b""))) == BULK_MB * 10**6

    def download_with_openssh():
        subprocess.run([*openssh, "-n", source], stdout=subprocess.DEVNULL, check=True)

    def follow():
        items = link.lines(["sh", "-c", f"yes {'x' * 99} | head -n {LINES}"])
        assert sum(item.get("out", b"").count(b"\n") for item in items) == LINES

    print(f"call: {statistics.median(seconds(lambda: link.call('store.boot_id')) for _ in range(200)) * 1000:.2f} ms")
    for name, pair in {"upload": (upload, upload_with_openssh), "download": (download, download_with_openssh)}.items():
        runs = [[BULK_MB / seconds(action) for action in pair] for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*runs, strict=True))
        print(f"{name}: {ours:.0f} MB/s, OpenSSH {theirs:.0f} MB/s")
    print(f"lines of 100 bytes: {LINES / seconds(follow):,.0f} a second")


def main(counts):
    with Lab() as lab:
        _, addresses = lab.crowd(max(counts))
        targets = {address: Ssh(host=address, **lab.ssh("bob")) for address in addresses}
        with Pool(targets) as pool:
            one_host(pool.link(addresses[0]), targets[addresses[0]])
        for count in counts:
            many_hosts({address: targets[address] for address in addresses[:count]})


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [1, 16, 64, 256])
