"""Upgrading fleet restarts nothing: the last release launches a deployment, and this code takes it over.

The release comes from this repository's history. Hosts, Docker, git and pip are real; the engines are stand-ins.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deployment.servers import document, inventory, server, wait_until_idle
from tests.lab.furnished import furnish_host, standin_layer
from tests.prepare.support import commit, git, project, write

pytestmark = pytest.mark.slow
RELEASE = "f4046b9"
REPOSITORY = Path(__file__).parents[2]
IMAGE = "lab/engine:1"


@pytest.fixture
def release(tmp_path):
    """A folder in which `python -m fleet` is the release."""
    folder = tmp_path / "release"
    folder.mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"this test needs a clone that has commit {RELEASE}: {archive.stderr.decode()}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    where = subprocess.check_output([sys.executable, "-c", "import fleet; print(fleet.__file__)"], cwd=folder)
    assert Path(where.decode().strip()).is_relative_to(folder)
    return folder


def write_inventory(lab, folder):
    """Prefill and the proxy on one host, and two ranks of decode on the other, with a git fork and a local one."""
    fork = folder / "fork"
    commit(fork, project("fork"))
    git(fork, "tag", "v1.0.0")
    return lab.inventory(
        hardware="ascend-a3",
        hosts={"p": {"roles": ["prefill", "proxy"]}, "d": {"roles": ["decode"]}},
        image=IMAGE,
        install={"fork": {"git": str(fork)}, "local": {"path": str(write(folder / "local", project("local")))}},
        model={"path": "/weights/model", "name": "model"},
        kv={"connector": "MooncakeConnectorV1"},
        tuning={"sysctl": {"vm.swappiness": 0}},
        api_key_env="THE_KEY",
        env={"FLEET_SIM_LOAD_SECONDS": 0, "WORD": "kept"},
        roles={"prefill": {"tp": 2}, "decode": {"tp": 2, "dp": 2, "dp_mode": "external"}, "proxy": {"port": 8008}},
    )


def run_release(lab, release, *words):
    process = lab.start_fleet(*words, "--json", cwd=release)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, out + err
    return json.loads(out)


def marks(lab):
    return [(one["revision"], one["verified"], one["current"]) for one in document(lab, "history")["revisions"]]


def pids(lab):
    return {(p["role"], p["rank"]): p["pid"] for p in document(lab, "status")["processes"]}


def test_a_deployment_of_the_release_keeps_running_and_goes_down_clean(lab, release, tmp_path, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-private")
    hosts = lab.add_all(["p", "d"], docker=True)
    for host in hosts:
        furnish_host(host).load_image(IMAGE, [standin_layer()])
    untuned = [host.tuning() for host in hosts]
    path = write_inventory(lab, tmp_path)

    run_release(lab, release, "up", path)
    launched = {(p["role"], p["rank"]): p["pid"] for p in run_release(lab, release, "status")["processes"]}
    assert len(launched) == 4 and all(launched.values())
    assert all(host.tuning() != before for host, before in zip(hosts, untuned, strict=True))

    assert pids(lab) == launched
    assert marks(lab) == [(1, False, True)]
    assert document(lab, "plan", path)["changes"] == []
    assert document(lab, "up", path)["changed"] == 0
    assert marks(lab) == [(1, True, True)]
    assert pids(lab) == launched

    show = "python3 -c 'import fork, os; print(fork.WORD, os.environ[\"WORD\"])'; ls /dev | grep -c 'davinci[0-9]'"
    assert lab.fleet("exec", "decode.0.1", "--once", "--", show).stdout == "one kept\n2\n"
    assert "Application startup complete" in lab.fleet("logs", "decode").stdout

    lab.fleet("restart", "decode")
    restarted = pids(lab)
    assert {process for process in launched if restarted[process] != launched[process]} == {
        ("decode", 0),
        ("decode", 1),
    }
    assert document(lab, "up", path)["changed"] == 0
    # The corrected defaults came with that start: one container for both ranks, and vLLM's limit.
    assert lab.fleet("exec", "decode.0.1", "--once", "--", show).stdout == "one kept\n4\n"
    limit = "echo ${VLLM_ENGINE_READY_TIMEOUT_S:-none}"
    assert [lab.fleet("exec", role, "--once", "--", limit).stdout for role in ("prefill", "decode")] == [
        "none\n",
        "3600\n",
    ]

    lab.fleet("down")
    wait_until_idle(*hosts)
    assert [host.docker("ps", "--all", "--quiet") for host in hosts] == ["", ""]
    assert [host.tuning() for host in hosts] == untuned


def test_what_the_release_launched_is_revision_1_and_can_be_gone_back_to(lab, release):
    lab.add("a")

    def path(word, **keys):
        return inventory(lab, {"web": server(8001, word, retries=0, **keys)})

    run_release(lab, release, "up", path("old"))
    lab.fleet("up", path("new", before="exit 1"), expect=1)
    assert marks(lab) == [(1, False, False), (2, False, True)]
    lab.fleet("rollback")
    assert lab.fleet("logs").stdout.strip().endswith("serving old")
    assert run_release(lab, release, "up", path("old"))["changed"] == 0

    # A colleague who still runs the release changes it. That takes the next number.
    run_release(lab, release, "up", path("theirs"))
    lab.fleet("up", path("ours"))
    assert [number for number, *_ in marks(lab)] == [1, 2, 3, 4, 5]
    lab.fleet("rollback")
    assert lab.fleet("logs").stdout.strip().endswith("serving theirs")
