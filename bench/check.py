"""`fleet check` against `fleet status`, on four lab hosts with stand-in chips: python -m bench.check (as root)"""

import os
import statistics
import tempfile
import time

from tests.lab import Lab
from tests.lab.furnished import furnish_host

ROLES = {"p0": ["prefill", "proxy"], "p1": ["prefill"], "d0": ["decode"], "d1": ["decode"]}


def main():
    with tempfile.TemporaryDirectory() as home, Lab() as lab:
        os.environ["FLEET_HOME"] = home
        for host in lab.add_all(list(ROLES)):
            furnish_host(host, "ascend-a2")
        inventory = lab.inventory(
            "bench",
            hardware="ascend-a2",
            hosts={name: {"roles": roles} for name, roles in ROLES.items()},
            roles={"prefill": {"tp": 8}, "decode": {"tp": 8}},
            model="/weights/model",
            kv={"connector": "MooncakeConnectorV1"},
        )
        lab.fleet("up", inventory)
        times = {("status",): [], ("check", inventory): []}
        for _ in range(5):
            for command, taken in times.items():
                began = time.monotonic()
                lab.fleet(*command)
                taken.append(time.monotonic() - began)
        lab.fleet("down")
    status, check = map(statistics.median, times.values())
    print(f"status {status:.2f} s, check {check:.2f} s (launch environments included): {check / status:.1f}x")


if __name__ == "__main__":
    main()
