"""Scripts hold the user's `env` and `files`, so they are on no command line, wherever they run."""

import hashlib
import os
import pty

import pytest

import fleet
from tests.deployment.servers import document, inventory, server
from tests.lab import BASE_IMAGE
from tests.lab.furnished import furnish_host, standin_layer
from tests.prepare.support import project, write

pytestmark = pytest.mark.slow
SECRET = "hunter2"
# Every script sources this, so it sees the command lines of just that moment.
SPY = "if grep -qs 'hunter[2]' /proc/[0-9]*/cmdline; then echo leaked; else echo private; fi >>/spied/log"
DOCKER = '#!/bin/sh\necho "$*" >>/spied/docker\nexec /usr/bin/docker "$@"\n'


@pytest.fixture
def host(lab):
    host = lab.add("h1", docker=True)
    host.write("/usr/local/bin/docker", DOCKER, 0o755)
    host.run("mkdir -m 777 /spied; touch /spied/log /spied/docker; chmod 666 /spied/*")
    return host


def in_terminal(lab, typed, *words):
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal:
        process = lab.start_fleet(*words, stdin=theirs)
        os.close(theirs)
        shown = ""
        while "(fleet) " not in shown:
            character = process.stdout.read(1)
            assert character, shown + process.stderr.read()
            shown += character
        terminal.write(f"{typed}; exit\n".encode())
        return process.communicate(timeout=60)[0]


@pytest.mark.parametrize("place", ["host", "image", "existing"])
def test_env_and_files_are_on_no_command_line(lab, host, place, tmp_path):
    furnish_host(host, "cpu")
    host.write("/spy.sh", SPY)
    host.load_image("lab/engine", [{**standin_layer("cpu"), "spy.sh": SPY.replace(">>", "2>/dev/null >>")}])
    mounts = ["/spied:/spied", "/weights:/weights"]
    if place == "host":
        host.run("python3 -m venv --system-site-packages --without-pip /opt/venv")
        keys = {"python": "/opt/venv/bin/python"}
    elif place == "image":
        keys = {"image": "lab/engine", "container": {"mounts": mounts}}
    else:
        host.docker("run", "-d", "--name=mine", "--net=host", *(f"-v{m}" for m in mounts), "lab/engine", "sleep", "999")
        keys = {"container": {"existing": "mine"}}
    path = inventory(
        lab,
        {"serve": {"files": {"password": SECRET}}},
        model={"path": "/weights/model"},
        source=["/spy.sh"],
        env={"FLEET_SIM_LOAD_SECONDS": 0, "HF_TOKEN": SECRET, "PIP_PASSWORD": f"{SECRET}$HOME"},
        install={"fork": {"path": str(write(tmp_path / "fork", project("fork")))}},
        **keys,
    )
    lab.fleet("up", path)
    show = 'echo "<$HF_TOKEN $(<"$FLEET_FILES/password")>"'
    assert lab.fleet("exec", "serve", "--once", "--", show).stdout == f"<{SECRET} {SECRET}>\n"
    assert f"<{SECRET} {SECRET}>" in in_terminal(lab, show, "shell", "serve")
    assert not host.processes(SECRET)
    for container in host.docker("ps", "-q").split():
        assert SECRET not in host.docker("inspect", container)
        assert not host.docker("exec", container, "ls", "/dev/shm")
    lab.fleet("down")
    assert f"<{SECRET} {SECRET}>" in in_terminal(lab, show, "shell", "serve")

    spied = host.read("/spied/log").split()
    assert set(spied) == {"private"} and len(spied) >= 5  # at least a probe, the launch, exec and two shells
    assert SECRET not in host.read("/spied/docker")


@pytest.mark.parametrize("place", ["image", "existing"])
def test_a_large_file_and_the_api_key_reach_an_image_that_is_not_root(lab, host, place, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-very-private")
    host.load_image(User="1234")
    keys = {"image": BASE_IMAGE}
    if place == "existing":
        host.docker("run", "-d", "--name=mine", "--net=host", BASE_IMAGE, "sleep", "999")
        keys = {"container": {"existing": "mine"}}
    text = "权重 'a' \"b\" \\n `c`\r\n" * 10_000  # more than one word of a command line can hold
    digest = 'sha256sum <"$FLEET_FILES/big"'
    role = server(8001, before=f'{digest}; echo "${{#VLLM_API_KEY}}"', files={"big": text}, **keys)
    expected = f"{hashlib.sha256(text.encode()).hexdigest()}  -"
    with fleet.load(inventory(lab, {"serve": role}, api_key_env="THE_KEY", verify=False)) as deployment:
        deployment.up()
        deployment.restart("serve")
        assert [line.text for line in deployment.logs()] == [expected, "15", "serving"]
    ran = lab.fleet("exec", "serve", "--once", "--", f"{digest}; echo ${{#OPENAI_API_KEY}}")
    assert ran.stdout == f"{expected}\n15\n"
    assert document(lab, "down")["stopped"] == 1
    assert expected in in_terminal(lab, digest, "shell", "serve")
