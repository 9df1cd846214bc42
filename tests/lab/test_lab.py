"""The lab keeps its own promises: other tests rest on them."""

import errno
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import BASE_IMAGE, PASSWORD, require, wait_for
from tests.lab.support import run


def ssh(lab, address, command, user="root"):
    options = ["-F", "none", "-i", lab.key, "-o", f"UserKnownHostsFile={lab.known_hosts}", "-o", "BatchMode=yes"]
    return run("ssh", *options, "-o", "KexAlgorithms=curve25519-sha256", f"{user}@{address}", command).stdout.strip()


def test_a_host_has_its_own_files_accounts_and_kernel_settings(lab):
    one, two = lab.add_all(2)
    machine = Path("/proc/sys/vm/swappiness").read_text()
    assert ssh(lab, one.address, "hostname; echo 7 >/proc/sys/vm/swappiness; touch /etc/lab-mark") == "h1"
    assert (one.tuning()["vm/swappiness"], two.tuning()["vm/swappiness"]) == ("7", "60")
    assert Path("/proc/sys/vm/swappiness").read_text() == machine
    assert one.run("test -w /proc/sys/fs/file-max || test -w /sys/power/state", check=False).returncode
    assert [path.exists() for path in (one.path("/etc/lab-mark"), two.path("/etc/lab-mark"))] == [True, False]
    assert not Path("/etc/lab-mark").exists()
    assert ssh(lab, two.address, "sudo -n id -un", "carol") == "root"
    assert two.out("sudo -S id -un", user="alice", stdin=PASSWORD + "\n") == "root"
    assert run("ip", "route", "show", "default").stdout == ""


def test_faults(lab):
    host = lab.add()
    sleeper = host.spawn("exec sleep infinity")
    host.cut()
    with pytest.raises(TimeoutError):
        socket.create_connection((host.address, 22), 0.2)
    host.mend()
    host.freeze()
    with socket.create_connection((host.address, 22), 30) as connection:
        connection.settimeout(0.2)
        with pytest.raises(TimeoutError):
            connection.recv(4)
        host.thaw()
        connection.settimeout(30)
        assert connection.recv(999).startswith(b"SSH-")
        assert host.kill_ssh()
        assert connection.recv(1) == b""

    host.fill_disk()
    with pytest.raises(OSError) as refused:
        host.write("/var/tmp/file", "x")
    assert refused.value.errno == errno.ENOSPC
    host.free_disk()
    host.write("/var/tmp/file", "kept")

    host.kill(sleeper)
    wait_for(lambda: not host.workload())
    assert host.alive(host.spawn_as(sleeper))

    boot = host.read("/proc/sys/kernel/random/boot_id")
    host.reboot()
    assert host.read("/proc/sys/kernel/random/boot_id") != boot
    assert not host.workload()
    assert ssh(lab, host.address, "cat /var/tmp/file") == "kept"


def test_a_crowd_has_a_root_for_each_address(lab):
    _, addresses = lab.crowd(300)
    assert ssh(lab, addresses[-1], "echo $FLEET_ROOT", "bob") == "/hosts/127.0.2.50"


def test_a_lab_dies_with_its_owner(tmp_path):
    require()
    script = (
        "from tests.lab import Lab\n"
        "with Lab() as lab:\n"
        "    host = lab.add(); host.freeze(); print(host.path('/proc/1'), flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        env={"TMPDIR": str(tmp_path)},
        text=True,
    ) as owner:
        init = Path(owner.stdout.readline().strip())
        assert init.name == "1" and init.exists()
        owner.kill()
    wait_for(lambda: not init.exists())


@pytest.mark.slow
def test_docker_and_the_registry(lab):
    one, two = lab.add_all(2, docker=True)
    name = f"{lab.registry()}/base:1"
    one.load_image()
    one.docker("tag", BASE_IMAGE, name)
    one.docker("push", name)
    two.docker("pull", name)
    assert two.docker("run", "--rm", "--init", "--net=host", name, "pip", "--version").startswith("pip ")
    two.docker("run", "-d", "-p", "81:80", name, "python3", "-m", "http.server", "80")
    get = f"import urllib.request as r; r.urlopen('http://{two.address}:81')"
    wait_for(lambda: one.run(["python3", "-c", get], check=False).returncode == 0, "the published port")


@pytest.mark.slow
def test_each_docker_setup_is_what_its_name_says(lab, docker_setup):
    host, old = lab.add(docker=docker_setup), docker_setup == "18.09"
    host.load_image()
    version = host.docker("version", "--format", "{{.Server.Version}}", user="alice")
    assert (version == "18.09.0") == old
    assert (int(version.split(".")[0]) >= 28) == (docker_setup == "containerd")
    assert ("io.containerd.snapshotter" in host.docker("info")) == (docker_setup == "containerd")
    assert (host.docker("info", "--format={{.InitCommit.ID}}") == "N/A") == old
    umask = host.docker("run", "--rm", "-ie", "A=--pull", BASE_IMAGE, "sh", "-c", "umask", "--pull")
    assert umask == ("0027" if old else "0022")
    refusals = {
        "--pull=never": "unknown flag: --pull",
        "--platform=linux": "experimental features",
        "--init": 'exec: "docker-init": executable file not found',
    }
    for option, refusal in refusals.items():
        done = host.run(["docker", "run", "--rm", option, BASE_IMAGE, "true"], check=False)
        assert (done.returncode != 0, refusal in done.stderr) == (old, old), done.stderr
