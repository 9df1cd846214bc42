"""The Docker set-ups that a test host can have."""

import json
import os
from pathlib import Path

from tests.lab.support import CACHE, require, unavailable

DOCKER_SETUPS = ("18.09", "debian", "containerd")
NEWER_DOCKER = CACHE / "docker"
CLIENTS = {
    "18.09": Path(__file__).with_name("docker_1809.py"),
    "debian": Path("/usr/bin/docker"),
    "containerd": NEWER_DOCKER / "docker",
}
# openEuler's engine starts containers with umask 0027. Here the runtime's configuration asks for it.
RUNC_WITH_UMASK = """#!/bin/sh
for word; do
    [ "$previous" = --bundle ] && sed -i 's/"user":{/&"umask":23,/' "$word/config.json"
    previous=$word
done
exec /usr/sbin/runc "$@"
"""


def install_docker(host, setup):
    """Writes one of DOCKER_SETUPS onto a host that has not booted yet."""
    assert setup in DOCKER_SETUPS, f"{setup!r} is none of {DOCKER_SETUPS}"
    require("dockerd")
    settings = {
        "cgroup-parent": f"/{host.lab.folder.name}",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
        "bip": "10.88.0.1/24",
        "iptables": False,
        "ip-masq": False,
        "insecure-registries": ["10.0.0.0/8"],
    }
    if setup == "18.09":
        _imitate_openeuler(host)
    elif setup == "containerd":
        _link_newer_docker(host)
        settings.update({"features": {"containerd-snapshotter": True}, "ip6tables": False})
    host.write("/etc/docker/daemon.json", json.dumps(settings))


def lend_docker(host, monkeypatch):
    """Gives the controller a host's engine, and the client that goes with it."""
    folder = host.lab.folder / f"client-of-{host.name}"
    if not folder.exists():
        folder.mkdir()
        (folder / "docker").symlink_to(CLIENTS[host.docker_setup])
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("DOCKER_HOST", host.docker_url)


def _imitate_openeuler(host):
    host.write("/usr/local/bin/docker", CLIENTS["18.09"].read_text(), 0o755)
    host.write("/usr/local/bin/runc", RUNC_WITH_UMASK, 0o755)
    host.path("/usr/bin").joinpath("docker-init").unlink()


def _link_newer_docker(host):
    if not NEWER_DOCKER.is_dir():
        unavailable("the lab needs a newer Docker: run scripts/install-docker.sh")
    host.mount(NEWER_DOCKER, "/usr/local/lib/docker")
    for program in NEWER_DOCKER.iterdir():
        host.path("/usr/local/bin").joinpath(program.name).symlink_to(f"/usr/local/lib/docker/{program.name}")
