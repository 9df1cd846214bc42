"""Hosts with a hung file system or Docker. The limits are the real ones, so the commands share one wait."""

import os
import select
import signal
import struct
import subprocess

import pytest

from fleet.remote import shell
from fleet.remote.logs import reader
from fleet.ssh import Pool
from tests.deployment.servers import server
from tests.lab import BASE_IMAGE, wait_for
from tests.lab.furnished import furnish_host
from tests.ssh import sample
from tests.ssh.support import is_free, target

pytestmark = pytest.mark.slow
FUSE_INIT = 26


def test_up_and_down_say_what_they_wait_for_and_end(lab):
    model, records = lab.add_all(["model", "records"])
    docker = lab.add("docker", docker=True)
    docker.load_image()

    def inventory(host, role, **keys):
        return lab.inventory(host.name, hosts={host.name: {}}, roles={"serve": {"hosts": [host.name], **role}}, **keys)

    furnish_host(model)
    model.run("cd /weights/model; rm config.json; mkfifo config.json")
    launch = inventory(model, {}, hardware="ascend-a3", engine="vllm", model="/weights/model")
    lab.fleet("up", inventory(records, server(8001), verify=False))
    lab.fleet("up", inventory(docker, server(8001, image=BASE_IMAGE), verify=False))
    records.run("cd /var/tmp/fleet-0/records; mv deployment.json /tmp; mkfifo deployment.json")
    daemon = [process.pid for process in docker.processes() if process.name == "dockerd"]
    docker.kill(*daemon, sig=signal.SIGSTOP)

    commands = {
        model: lab.start_fleet("up", launch, "--timeout", 10, stderr=subprocess.STDOUT),
        records: lab.start_fleet("down", "records", stderr=subprocess.STDOUT),
        docker: lab.start_fleet("down", "docker", stderr=subprocess.STDOUT),
    }
    said = {host: command.communicate(timeout=420)[0] for host, command in commands.items()}
    assert "model: still reading the model's files in /weights/model" in said[model]
    assert "model: gave up reading the model's files in /weights/model" in said[model]
    assert "records: still looking" in said[records] and "may still be running on records" in said[records]
    assert "docker: still " in said[docker] and "docker: gave up running docker stop" in said[docker]
    assert [command.returncode for command in commands.values()] == [4, 4, 1]
    for host in commands:
        assert is_free(host, f"/var/tmp/fleet-0/{host.name}/lock")

    records.run("mv /tmp/deployment.json /var/tmp/fleet-0/records")
    docker.kill(*daemon, sig=signal.SIGCONT)
    for name in ("records", "docker"):
        lab.fleet("down", name)
    wait_for(lambda: not any(host.workload() for host in commands), "every process to end")


@pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK), reason="needs FUSE")
@pytest.mark.parametrize(
    ("function", "arguments"),
    [(reader.file, {"path": "/hung/file"}), (shell.lines, {"argv": ["true"], "cwd": "/hung"})],
)
def test_work_that_cannot_be_killed_does_not_keep_the_lock(lab, function, arguments):
    """Once a FUSE server has read a request, no signal ends the wait for its answer."""
    host = lab.add()
    host.run("mkdir /hung")
    with open("/dev/fuse", "r+b", buffering=0) as fuse, Pool({"h": target(host)}) as pool:

        def request():
            assert select.select([fuse], [], [], 60)[0]
            return struct.unpack_from("IIQ", fuse.read(1 << 20))[1:]

        options = f"fd={fuse.fileno()},rootmode=40000,user_id=0,group_id=0"
        mount = [*host.enter(), "mount", "-i", "-t", "fuse", "-o", options, "hung", "/hung"]
        subprocess.run(mount, pass_fds=[fuse.fileno()], check=True)
        opcode, number = request()
        assert opcode == FUSE_INIT
        version = struct.pack("II56x", 7, 23)
        fuse.write(struct.pack("IiQ", 16 + len(version), 0, number) + version)

        link = pool.link("h")
        link.call(sample.lock, path="/tmp/lock")
        _hung = link.stream(function, **arguments)
        request()
        pool.close()
        wait_for(lambda: is_free(host, "/tmp/lock"), "the lock", 15)
