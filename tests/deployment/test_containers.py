"""The supervisor around real Docker, as a user who is not root."""

import pytest

import fleet
from tests.deployment.servers import inventory, server, states
from tests.lab import BASE_IMAGE, image_archive, require, wait_for

pytestmark = pytest.mark.slow
STRAY = "(setsid env -i bash -c 'trap \"\" TERM; exec -a renamed sleep 999' &)"
PLOG = 'to=$ASCEND_PROCESS_LOG_PATH/debug/plog; mkdir -p "$to"; echo "$0" >"$to/plog-1_2.log"; exit 1'


@pytest.fixture
def host(lab):
    host = lab.add("h1", docker=True)
    host.load_image()
    return host


@pytest.mark.parametrize("user", ["root", "carol"])
def test_our_container_is_labelled_entered_and_removed(lab, host, user, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-very-private")
    role = server(8001, before=f'{STRAY}; echo "${{#VLLM_API_KEY}}"', image=BASE_IMAGE)
    path = inventory(lab, {"serve": role}, ssh=lab.ssh(user), api_key_env="THE_KEY", verify=False)
    with fleet.load(path) as deployment:
        deployment.up()
        (container,) = host.docker("ps", "-q", "--filter", "label=fleet.deployment=demo").split()
        assert "sk-very-private" not in host.docker("inspect", container)
        assert lab.fleet("exec", "serve", "--once", "--", "ls /.dockerenv").stdout == "/.dockerenv\n"
        assert deployment.up().changed == 0
        host.docker("kill", container)
        wait_for(lambda: states(deployment) == {"serve": "failed"}, "the failure")
        assert deployment.up().changed == 1
        deployment.down()
        assert not host.docker("ps", "-aq").strip() and not host.processes("renamed 999")
        assert [line.text for line in deployment.logs()] == ["15", "serving"]


@pytest.mark.parametrize("user", ["root", "carol"])
def test_an_existing_container_keeps_running_and_keeps_its_other_jobs(lab, host, user):
    host.docker("run", "-d", "--name", "mine", "--net=host", BASE_IMAGE, "sleep", "12345")
    role = server(8001, before=STRAY, container={"existing": "mine"})
    with fleet.load(inventory(lab, {"a": role}, ssh=lab.ssh(user))) as deployment:
        deployment.up()
        assert "renamed 999" in host.docker("top", "mine")
        deployment.down()
        assert [line.text for line in deployment.logs()] == ["serving"]
    assert [line.split()[-1] for line in host.docker("top", "mine").splitlines()[1:]] == ["12345"]


def test_cann_logs_outlive_the_container_and_name_the_cause(lab, host):
    line = "[ERROR] HCCL(1,python3):2026-01-05-10:00:00.000.000 EI0006: Getting socket times out. Reason: no answer"
    role = {"command": ["bash", "-c", PLOG, line], "image": BASE_IMAGE, "retries": 0}
    with fleet.load(inventory(lab, {"a": role})) as deployment, pytest.raises(fleet.Failed, match="EI0006"):
        deployment.up()


def test_a_stranger_on_the_port_is_seen_when_docker_needs_sudo(lab, host):
    host.run("chgrp root /var/run/docker.sock")
    role = {"command": ["sleep", "999"], "port": 8001, "image": BASE_IMAGE}
    host.spawn('until [ -n "$(docker ps -q)" ]; do sleep 0.1; done; exec python3 -m http.server 8001')
    with fleet.load(inventory(lab, {"a": role}, ssh=lab.ssh("carol"))) as deployment:
        with pytest.raises(fleet.Failed, match="fleet did not start"):
            deployment.up(skip_checks="port-busy", timeout=60)
        assert not host.docker("ps", "-aq").strip()


def test_a_container_that_is_slow_to_start_is_not_ready_before_it_has(lab, host):
    slow = '#!/bin/sh\n[ "$1" = run ] && sleep 3\nexec /usr/bin/docker "$@"\n'
    host.write("/usr/local/bin/docker", slow)
    host.run("chmod +x /usr/local/bin/docker")
    role = {"command": ["false"], "image": BASE_IMAGE, "retries": 0}
    with fleet.load(inventory(lab, {"a": role})) as deployment, pytest.raises(fleet.Failed, match="status 1"):
        deployment.up()


def test_without_an_init_program_orphans_are_reaped_and_term_reaches_the_engine(lab, docker_setup):
    host = lab.add("h1", docker=docker_setup)
    host.load_image()
    engine = """if True:
        import os, signal, sys, time
        os.system("sleep 0.1 &")
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), sys.exit(7)))
        time.sleep(1)
        print("up", signal.getsignal(signal.SIGINT) != signal.SIG_IGN)
        time.sleep(999)"""
    role = {"command": ["python3", "-c", engine], "image": BASE_IMAGE, "ready": {"log": "up"}}
    with fleet.load(inventory(lab, {"a": role})) as deployment:
        deployment.up()
        assert host.read(f"/proc/{deployment.status().processes[0].pid}/comm") == "python3\n"
        assert "Z" not in lab.fleet("exec", "a", "--once", "--", "ps -eo stat=").stdout
        host.docker("stop", host.docker("ps", "-q").strip())
        wait_for(lambda: "exited with status 7" in deployment.status().processes[0].detail, "its own status")
        assert [line.text for line in deployment.logs()] == ["up True"]
        assert lab.fleet("exec", "a", "--once", "--", "ls /.dockerenv").stdout == "/.dockerenv\n"


def test_an_image_that_has_gone_is_not_pulled(lab, host):
    with fleet.load(inventory(lab, {"a": server(8001, image=BASE_IMAGE, retries=0)}, verify=False)) as deployment:
        deployment.up()
        host.docker("tag", BASE_IMAGE, "other")
        host.docker("rmi", BASE_IMAGE)
        deployment.restart("a")  # the image is found by its content
        assert BASE_IMAGE not in host.docker("images", "--format={{.Repository}}:{{.Tag}}").split()
        host.docker("rm", "--force", *host.docker("ps", "--quiet").split())
        host.docker("rmi", "other")
        with pytest.raises(fleet.Refused, match="no longer has the image"):
            deployment.restart("a")


def test_an_existing_container_of_podmans_is_used_like_dockers(lab):
    require("podman")
    host = lab.add("h1")
    host.write("/etc/containers/storage.conf", '[storage]\ndriver = "vfs"\nrunroot = "/run/c"\ngraphroot = "/srv/c"\n')
    host.write("/etc/containers/containers.conf", '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n')
    host.run("ln -s /usr/bin/podman /usr/local/bin/docker")
    host.write("/srv/base.tar", image_archive().read_bytes())
    host.run("docker load -i /srv/base.tar")
    limits = "--ulimit=nofile=1024 --ulimit=nproc=4096"  # Podman's own defaults may be above this machine's
    options = f"--net=host --cgroups=no-conmon --cgroup-parent=/{lab.folder.name} {limits}"
    host.run(f"docker run -d --name mine {options} {BASE_IMAGE} sleep 12345")
    role = server(8001, before=STRAY, container={"existing": "mine"})
    with fleet.load(inventory(lab, {"a": role})) as deployment:
        deployment.up()
        assert host.processes("renamed 999")
        assert deployment.up().changed == 0
        assert "sleep" in lab.fleet("exec", "a", "--once", "--", "cat /proc/1/comm").stdout
        deployment.down()
        assert [line.text for line in deployment.logs()] == ["serving"]
    assert host.processes("sleep 12345") and not host.processes("renamed 999")

    host.run("docker stop --time=0 mine")
    with fleet.load(inventory(lab, {"a": role})) as deployment:
        with pytest.raises(fleet.Refused, match="container mine is exited"):
            deployment.up()
        host.run("docker rm mine")
        with pytest.raises(fleet.Failed, match="has no container named mine"):
            deployment.up()
