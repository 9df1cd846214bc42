"""python -m bench.fan_out [weights|image|direct|memory...]: transfers beside rsync, and beside pipes over ssh."""

import os
import shlex
import sys
import tempfile
import threading
from pathlib import Path

from bench.image_push import empty, fleet_run, with_ssh
from bench.measure import medians, timed, verdict
from tests.lab import Lab
from tests.lab.distance import limit_uplink
from tests.prepare.archives import load, small_archive

MB = 10**6
HOSTS = 8
MEGABITS = 80  # eight hops at this rate leave most of two cores idle
IMAGE_MEGABITS = 40  # eight engines also unpack it on those two cores
SHARDS = 4


def make_weights(folder, megabytes):
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    for shard in range(SHARDS):
        with (folder / f"model-{shard}.safetensors").open("wb") as file:
            file.writelines(os.urandom(MB) for _ in range(megabytes // SHARDS))
    return folder


def with_fleet(lab, hosts, folder):
    model = {"path": "/weights", "source": f"dir:{folder}"}
    return fleet_run(lab, hosts, ["weights"], model=model, roles={"serve": {"instances": len(hosts)}})


def with_rsync(lab, hosts, folder):
    ssh = shlex.join(["ssh", "-F/dev/null", f"-i{lab.key}", f"-oUserKnownHostsFile={lab.known_hosts}"])
    each = "".join(f"rsync -a -e '{ssh}' {folder}/ root@{host.address}:/weights/ & jobs+=($!); " for host in hosts)
    return timed(["bash", "-ec", each + 'for job in "${jobs[@]}"; do wait "$job"; done'])[0]


def afresh(copy, lab, hosts, folder):
    def run():
        figures = copy(lab, hosts, folder)
        for host in hosts:
            timed(["diff", "--recursive", "--exclude=.fleet-copy.json", folder, host.path("/weights")])
            host.run("rm -r /weights")
        return figures

    return run


def weights(scratch):
    with Lab() as lab:
        hosts, folder = lab.add_all(HOSTS), make_weights(scratch / "weights", 200)
        for party in (lab, *hosts):
            limit_uplink(party, MEGABITS)
        commands = {
            "fleet, 200 MB to 1": afresh(with_fleet, lab, hosts[:1], folder),
            f"fleet, to {HOSTS}": afresh(with_fleet, lab, hosts, folder),
            f"rsync, to {HOSTS} at once": afresh(with_rsync, lab, hosts, folder),
        }
        one, many, rsync = (figures.seconds for figures in medians(commands, 1).values())
    verdict(many <= 1.3 * one, f"{HOSTS} hosts take {many / one:.2f}x the time of one (target: at most 1.3x)")
    verdict(rsync >= 5 * many, f"{rsync / many:.1f}x sooner than parallel rsync (target: at least 5x)")


def image(scratch):
    with Lab() as lab:
        desk, *hosts = lab.add_all(HOSTS + 1, docker=True)
        os.environ["DOCKER_HOST"] = desk.docker_url
        size = 100 * MB
        load(desk, small_archive(scratch / "image.tar", "bench/fan:1", [os.urandom(size // 2) for _ in range(2)]))
        for party in (lab, *hosts):
            limit_uplink(party, IMAGE_MEGABITS)

        def pushed(push):
            empty(hosts)
            figures = push()
            for host in hosts:
                host.docker("image", "inspect", "bench/fan:1")
            return figures

        commands = {
            f"fleet, {size / MB:.0f} MB to {HOSTS}": lambda: pushed(
                lambda: fleet_run(lab, hosts, ["image"], image="bench/fan:1")
            ),
            f"docker save, ssh, docker load, to {HOSTS}": lambda: pushed(lambda: with_ssh(lab, hosts, "bench/fan:1")),
        }
        ours, theirs = (figures.seconds for figures in medians(commands, 1).values())
    verdict(theirs >= 4 * ours, f"{theirs / ours:.1f}x sooner than {HOSTS} pipes (target: at least 4x)")


def direct(scratch):
    with Lab() as lab:
        hosts, folder = lab.add_all(1), make_weights(scratch / "large", 2000)
        commands = {
            "fleet, 2 GB": afresh(with_fleet, lab, hosts, folder),
            "rsync": afresh(with_rsync, lab, hosts, folder),
        }
        ours, theirs = (figures.seconds for figures in medians(commands, 3).values())
    verdict(ours <= 1.2 * theirs, f"to one host with no limit: {ours / theirs:.2f}x the time of rsync (target: 1.2x)")


def helpers_peak(hosts, over, peaks):
    """The kernel's own high-water mark of each helper, read until the helpers have gone."""
    while not over.wait(0.1):
        for host in hosts:
            for process in host.processes("fleet-%s"):
                for line in host.run(f"grep VmHWM /proc/{process.pid}/status", check=False).stdout.splitlines():
                    peaks.append(int(line.split()[1]) * 1024 / MB)


def memory(scratch):
    with Lab() as lab:
        hosts, found = lab.add_all(2), []
        for megabytes in (300, 3000):
            folder, over, peaks = make_weights(scratch / str(megabytes), megabytes), threading.Event(), []
            watcher = threading.Thread(target=helpers_peak, args=(hosts, over, peaks))
            watcher.start()
            try:
                found.append((afresh(with_fleet, lab, hosts, folder)().megabytes, max(peaks)))
            finally:
                over.set()
                watcher.join()
            print(f"{megabytes} MB to two hosts: the controller peaks at %.0f MB, and a host at %.0f MB" % found[-1])
    is_flat = all(large < min(150, 1.25 * small) for small, large in zip(*found, strict=True))
    verdict(is_flat, "at ten times the size, each side is under 150 MB and within 25% of what it was")


def main(names):
    parts = {part.__name__: part for part in (weights, image, direct, memory)}
    for name in names or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:])
