"""Slow and distant links. This kernel may lack netem, so delay is a pair of tap devices with a queue between them."""

import collections
import contextlib
import fcntl
import os
import select
import struct
import threading
import time

from tests.lab.lab import SUBNET
from tests.lab.support import hold, release, run

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x2, 0x1000
ADDRESS, MAC = f"{SUBNET}.2", "02:00:00:00:00:02"


def limit_uplink(party, megabits):
    """`party` is a host, or the lab for the controller. None lifts the limit."""
    rule = ["replace", "dev", "eth0", "root", "tbf", "rate", f"{megabits}mbit", "burst", "256k", "latency", "50ms"]
    run("nsenter", f"--net={party.network}", "tc", "qdisc", *(rule if megabits else ["del", "dev", "eth0", "root"]))


def limit_downlink(host, megabits):
    rule = ["root", "tbf", "rate", f"{megabits}mbit", "burst", "256k", "latency", "50ms"]
    run(*host.lab.inside, "tc", "qdisc", "replace", "dev", host.port_name, *rule)


class Laptop:
    """A second controller, whose every packet is late. Put `inside` before a command to run it there."""

    def __init__(self, lab):
        self.lab, self.round_trip = lab, 0.0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            holder = hold("unshare", "--net", "sh", "-c", "echo ready; read line")
            stack.callback(release, holder)
            self.inside = [self.lab.inside[0], f"--net=/proc/{holder.pid}/ns/net"]
            taps = [_open_tap(name, stack) for name in ("far", "near")]
            self.lab.ip(f"link set near master eth0 up\nlink set far address {MAC} netns {holder.pid}\n")
            commands = f"link set lo up\naddr add {ADDRESS}/24 dev far\nlink set far up\n"
            for host in self.lab.hosts.values():  # ARP would cost the first command a round trip
                mac = f"02:00:00:00:00:{int(host.address.rpartition('.')[2]):02x}"
                commands += f"neigh replace {host.address} lladdr {mac} dev far\n"
                host.ip(f"neigh replace {ADDRESS} lladdr {MAC} dev eth0\n")
            run(*self.inside, "ip", "-batch", "-", stdin=commands)
            over = threading.Event()
            carrier = threading.Thread(target=self._carry, args=(taps, over))
            carrier.start()
            stack.callback(carrier.join)
            stack.callback(over.set)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _carry(self, taps, over):
        queue = collections.deque()
        while not over.is_set():
            wait = max(0, queue[0][0] - time.monotonic()) if queue else 0.1
            for tap in select.select(taps, [], [], wait)[0]:
                with contextlib.suppress(BlockingIOError):
                    while packet := os.read(tap, 65536):
                        queue.append((time.monotonic() + self.round_trip / 2, taps[tap == taps[0]], packet))
            while queue and queue[0][0] <= time.monotonic():
                os.write(*queue.popleft()[1:])


def _open_tap(name, stack):
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    stack.callback(os.close, tap)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return tap
