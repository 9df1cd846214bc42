"""The shipped playbook, as far as the lab goes: no systemd, a stand-in for chrony, and a tmpfs in place of NFS."""

import json

import pytest

from tests.playbook.material import stock

pytestmark = pytest.mark.slow
FILES = "cat /etc/group /etc/fstab /etc/security/limits.d/* /etc/chrony/* /var/lib/dpkg/status /proc/mounts | sha1sum"
WEIGHTS = {"weights_share": "models", "weights_type": "tmpfs", "weights_path": "/my weights", "weights_options": "ro"}


@pytest.fixture
def host(lab):
    host = lab.add()
    stock(host)
    host.run("gpasswd --delete carol docker")
    return host


def prepare(lab, *options, expect=0, **variables):
    inventory = lab.inventory(ssh=lab.ssh("carol"))
    done = lab.fleet("run", "prepare-hosts", "-i", inventory, "-e", json.dumps(variables), *options, expect=expect)
    return done.stdout


def test_a_new_host_is_prepared_once(lab, host):
    wanted = {**WEIGHTS, "time_servers": ["one.invalid", "two.invalid"], "docker_package": "lab-tool"}
    host.run("rm -f /usr/sbin/dockerd /usr/bin/dockerd")
    before = host.out(FILES)
    assert "+* - memlock unlimited" in prepare(lab, "--check", "--diff", **wanted)
    assert host.out(FILES) == before

    prepare(lab, **wanted)
    assert host.path("/usr/share/lab-tool/readme").exists() and host.path("/usr/sbin/chronyd").exists()
    assert "docker" in host.out("id -nG carol").split()
    assert "* - memlock unlimited\n" in host.read("/etc/security/limits.d/90-fleet.conf")
    assert "server one.invalid iburst\nserver two.invalid iburst\n" in host.read("/etc/chrony/chrony.conf")
    for table in ("--kernel", "--fstab"):
        assert host.out(f"findmnt {table} -no SOURCE,FSTYPE '/my weights'").split() == ["models", "tmpfs"]
    assert " changed=0 " in prepare(lab, **wanted)


def test_a_mount_never_hides_a_colleagues_files(lab, host):
    host.write("/my weights/theirs", "")
    assert "/my weights is in use" in prepare(lab, "--tags", "weights", expect=1, **WEIGHTS)
    assert host.out("ls '/my weights'") == "theirs"
