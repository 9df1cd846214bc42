"""python -m bench.round_trips: what distance costs, beside `ssh HOST true`. The engines are stand-ins.

A command's round trips are the time that it gains from the delay, divided by the delay. At 250 ms, sixteen hosts on two
cores hide some round trips behind their own work, so they are also counted at a delay that dwarfs it.
"""

import os
import sys
import tempfile
from pathlib import Path

from bench.measure import FLEET, timed, verdict
from tests.lab import Lab
from tests.lab.distance import Laptop
from tests.lab.furnished import furnish_host

HOSTS = 16
DELAYS = (0.25, 1.0)
PLAYBOOK = "- {hosts: all, gather_facts: false, tasks: [copy: {src: %s/, dest: /copied/}]}\n"


def deployments(lab, hosts):
    common = {"hardware": "ascend-a2", "model": "/weights/model"}
    replicas = {host.name: {"roles": ["serve"]} for host in hosts}
    sides = {host.name: {"roles": [("prefill", "decode")[number % 2]]} for number, host in enumerate(hosts)}
    for roles in (replicas, sides):
        roles[hosts[0].name]["roles"].append("proxy")
    each = {"tp": 1, "instances": len(hosts) // 2}
    yield (
        "replicas",
        lab.inventory("far", hosts=replicas, roles={"serve": {"tp": 1, "instances": len(hosts)}}, **common),
    )
    yield "prefill and decode", lab.inventory("far", hosts=sides, roles={"prefill": each, "decode": each}, **common)


def round_trips(laptop, argv, before=lambda: None):
    def seconds(delay):
        before()
        laptop.round_trip = delay
        return timed([*laptop.inside, *argv])[0].seconds

    near = min(seconds(0), seconds(0))
    return [(seconds(delay) - near) / delay for delay in DELAYS]


def show(name, trips):
    print(f"| {name} | {' | '.join(f'{count:.1f}' for count in trips)} |", flush=True)
    return trips


def copies(lab, laptop, hosts, scratch):
    def clear():
        for host in hosts:
            host.run("rm -rf /copied")

    inventory, found = lab.inventory("bare"), {}
    for count in (1, 500):
        folder = scratch / f"files{count}"
        folder.mkdir()
        for number in range(count):
            (folder / f"file{number}.txt").write_text(f"{os.urandom(16).hex()} is setting {number}\n" * 20)
        (scratch / "copy.yaml").write_text(PLAYBOOK % folder)
        for verb, words in {"cp": ["cp", folder, "all:/copied"], "copy": ["run", scratch / "copy.yaml"]}.items():
            found[verb, count] = show(
                f"{verb} of {count}", round_trips(laptop, [FLEET, *words, "-i", inventory], clear)
            )
    return {verb: [many - one for one, many in zip(found[verb, 1], found[verb, 500], strict=True)] for verb, _ in found}


def main(count):
    with Lab() as lab, tempfile.TemporaryDirectory() as scratch:
        hosts = [furnish_host(host, "ascend-a2") for host in lab.add_all(count)]
        with Laptop(lab) as laptop:
            print(f"| {count} hosts | {' | '.join(f'at {delay * 1000:.0f} ms' for delay in DELAYS)} |\n|---|---|---|")
            ssh = ["ssh", "-F/dev/null", f"-i{lab.key}", f"-oUserKnownHostsFile={lab.known_hosts}"]
            bare = show("ssh HOST true", round_trips(laptop, [*ssh, f"root@{hosts[0].address}", "true"]))
            more, verbs = copies(lab, laptop, hosts, Path(scratch)), {}
            for shape, inventory in deployments(lab, hosts):
                lab.fleet("up", inventory)
                for words in (["status"], ["logs"], ["up", inventory]):
                    name = f"{words[0]}, {shape}"
                    verbs[name] = show(name, round_trips(laptop, [FLEET, *words]))
                lab.fleet("down")
    print()
    for name, trips in verbs.items():
        ratios = [ours / theirs for ours, theirs in zip(trips, bare, strict=True)]
        verdict(max(ratios) <= 2, f"{name}: {ratios[0]:.2f}x and {ratios[1]:.2f}x those of ssh (target: at most 2x)")
    for verb, extra in more.items():
        verdict(
            max(extra) <= 10, f"{verb} of 500 files: {extra[0]:.1f} and {extra[1]:.1f} more than of one (target: 10)"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else HOSTS)
