"""python -m bench.image_push: pushing images between real Docker engines in the test lab."""

import os
import random
import shlex
import sys
import tempfile
from pathlib import Path

from bench.measure import FLEET, medians, timed, verdict
from tests.lab import BASE_IMAGE, Lab
from tests.prepare.support import commit, project, traffic

MB = 10**6
PLAYBOOK = "- {hosts: all, gather_facts: false, run_once: true, tasks: [%s]}\n"


def make_image(desk, name, megabytes, layers):
    """Random bytes, which nothing can compress, on top of the base image."""
    each = megabytes * MB // layers
    steps = "".join(f"RUN head -c {each} /dev/urandom >/data{number}\n" for number in range(layers))
    desk.run(["docker", "build", "--network=none", f"--tag={name}", "-"], stdin=f"FROM {BASE_IMAGE}\n{steps}")
    return int(desk.docker("image", "inspect", "--format={{.Size}}", name))


def fleet_run(lab, hosts, tasks, **keys):
    roles = keys.setdefault("roles", {"web": {"command": ["sleep", "600"], "instances": len(hosts)}})
    inventory = lab.inventory(hosts={host.name: {"roles": list(roles)} for host in hosts}, **keys)
    playbook = lab.folder / "prepare.yaml"
    playbook.write_text(PLAYBOOK % ", ".join(f"{task}: {{}}" for task in tasks))
    return timed([FLEET, "run", playbook, "-i", inventory])[0]


def empty(hosts):
    for host in hosts:
        host.docker("image", "prune", "--all", "--force")


def with_ssh(lab, hosts, name):
    """As people do it by hand: a pipe for each host, side by side."""
    ssh = shlex.join(["ssh", "-F/dev/null", f"-i{lab.key}", f"-oUserKnownHostsFile={lab.known_hosts}"])
    pipes = "".join(f"docker save {name} | {ssh} root@{host.address} docker load & jobs+=($!); " for host in hosts)
    return timed(["bash", "-ec", pipes + 'for job in "${jobs[@]}"; do wait "$job"; done'])[0]


def speed(lab, hosts, name, runs):
    def afresh(push):
        empty(hosts)
        figures = push()
        for host in hosts:
            host.docker("image", "inspect", name)
        return figures

    commands = {
        f"fleet, to {len(hosts)}": lambda: afresh(lambda: fleet_run(lab, hosts, ["image"], image=name)),
        f"docker save, ssh, docker load, to {len(hosts)}": lambda: afresh(lambda: with_ssh(lab, hosts, name)),
    }
    ours, theirs = medians(commands, runs).values()
    return ours.seconds / theirs.seconds


def new_commit(lab, hosts, name, folder):
    """Bytes in and out of all the hosts, for a commit that edits Python and for one that needs compiling."""
    words = random.Random(0).choices([f"name_{number}" for number in range(5000)], k=1_000_000)
    sources = {f"fork/part{n}.py": f"# {' '.join(words[n::1000])}\n" for n in range(1000)}
    for what, files in [
        (None, {**project("fork"), **sources}),
        ("edits a Python file", {"fork/__init__.py": "WORD = 'two'\n"}),
        ("needs compiling", {"csrc/kernel.c": "# changed\n"}),
    ]:
        install = {"fork": {"git": str(folder), "ref": commit(folder, files)}}
        before = traffic(*hosts)
        fleet_run(lab, hosts, ["image", "install"], image=name, install=install)
        if what:
            yield what, traffic(*hosts) - before


def memory(lab, desk, host):
    size = make_image(desk, "bench/large:1", 2000, layers=2)
    peak = fleet_run(lab, [host], ["image"], image="bench/large:1").megabytes
    verdict(peak < 150, f"pushing {size / MB:.0f} MB: the controller peaks at {peak:.0f} MB (target: under 150)")


def main(runs):
    with Lab() as lab, tempfile.TemporaryDirectory() as scratch:
        desk, *hosts = lab.add_all(5, docker=True)
        os.environ["DOCKER_HOST"] = desk.docker_url
        desk.load_image()
        size = make_image(desk, "bench/small:1", 450, layers=3)
        print(f"An image of {size / MB:.0f} MB.\n")
        to_one, to_four = (speed(lab, hosts[:count], "bench/small:1", runs) for count in (1, 4))
        verdict(to_one <= 1.5, f"to one host: {to_one:.2f}x the time of the pipe (target: at most 1.5x)")
        verdict(to_four < 1, f"to four hosts: {to_four:.2f}x the time of four pipes (target: under 1x)")
        for what, moved in new_commit(lab, hosts[:2], "bench/small:1", Path(scratch) / "fork"):
            text = f"a commit that {what}, in a 10 MB tree on two hosts: {moved / MB:.1f} MB in all"
            verdict(moved < size / 20, f"{text}, {moved / size:.1%} of the image (target: under 5%)")
        empty(hosts)
        memory(lab, desk, hosts[0])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
