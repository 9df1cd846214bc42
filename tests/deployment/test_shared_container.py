"""Ranks that share a container, and compile caches. Docker is real; the chips and the engine are stand-ins."""

import signal

import pytest

import fleet
from tests.deployment.servers import inventory, wait_until_idle
from tests.lab import DOCKER_SETUPS, wait_for
from tests.lab.furnished import furnish_host, standin_layer

pytestmark = pytest.mark.slow
IMAGE = "lab/engine:1"
VIEW = "echo $HOSTNAME $ASCEND_RT_VISIBLE_DEVICES /dev/davinci[0-9]*"
# An engine sources this as it starts: it says what its caches hold, and adds to them.
COMPILE = """
for cache in $VLLM_CACHE_ROOT $TRITON_CACHE_DIR $TORCHINDUCTOR_CACHE_DIR; do
  mkdir -p $cache; echo >>$cache/starts; echo "cache has seen $(wc -l <$cache/starts)"
done"""


@pytest.fixture
def host(lab):
    return furnish_host(lab.add("h1", docker=True))


def engine(lab, role, user="root", **keys):
    keys = {"model": {"path": "/weights/model"}, "env": {"FLEET_SIM_LOAD_SECONDS": 0}, "verify": False, **keys}
    return inventory(lab, {"serve": role}, hardware="ascend-a3", image=IMAGE, ssh=lab.ssh(user), **keys)


def two_ranks(lab, user="root", **keys):
    return engine(lab, {"tp": 2, "dp": 2, "dp_mode": "external", "devices": [4, 5, 6, 7], "retries": 0}, user, **keys)


def states(deployment):
    return [process.state for process in deployment.status().processes]


def engines(host):
    """Their pids, by rank."""
    found = [process for process in host.processes("--data-parallel-rank") if process.name != "docker"]
    return {int(process.command.split("--data-parallel-rank ")[1].split()[0]): process.pid for process in found}


@pytest.mark.parametrize(("docker", "user"), list(zip(DOCKER_SETUPS, ["root", "carol", "root"], strict=True)))
def test_ranks_see_the_chips_of_their_instance_and_end_one_by_one(lab, docker, user):
    host = furnish_host(lab.add("h1", docker=docker))
    host.load_image(IMAGE, [standin_layer()])

    def view(rank):
        return lab.fleet("exec", f"serve.0.{rank}", "--once", "--", VIEW).stdout.split()

    with fleet.load(two_ranks(lab, user)) as deployment:
        deployment.up()
        deployment.restart("serve")
        assert deployment.up().changed == 0
        (container,) = host.docker("ps", "-aq").split()
        chips = [f"/dev/davinci{number}" for number in (4, 5, 6, 7)]
        assert [view(0)[1:], view(1)[1:]] == [["0,1", *chips], ["2,3", *chips]]
        assert [line.rank for line in deployment.logs() if "startup complete" in line.text] == [0, 1]

        first, second = engines(host)[0], engines(host)[1]
        host.kill(second, sig=signal.SIGSTOP)  # or it would notice at once that its peer has gone
        host.kill(first)
        wait_for(lambda: "status 137" in deployment.status().processes[0].detail, "the end of rank 0")
        assert states(deployment) == ["failed", "ready"] and host.docker("ps", "-q") == container
        assert view(0)[0] == view(1)[0]
        host.kill(second, sig=signal.SIGUSR1)
        host.kill(second, sig=signal.SIGCONT)
        wait_for(lambda: "SIGUSR1" in deployment.status().processes[1].detail, "the end of rank 1")
        wait_for(lambda: not host.docker("ps", "-aq"), "the last rank to remove the container")

        deployment.up()
        host.kill(*(process.pid for process in host.processes("/supervisor ")))
        deployment.up()
        assert states(deployment) == ["ready", "ready"] and len(host.docker("ps", "-aq").split()) == 1
        host.kill(*(process.pid for process in host.processes("/supervisor ")))
        deployment.down()
    assert not host.docker("ps", "-aq")
    wait_until_idle(host)


def test_a_shared_container_that_cannot_start_says_why_and_leaves_nothing(lab, host):
    host.load_image(IMAGE, [standin_layer()])
    path = two_ranks(lab, container={"devices": ["/dev/absent"]})
    with fleet.load(path) as deployment, pytest.raises(fleet.Failed, match="/dev/absent"):
        deployment.up()
    assert not host.docker("ps", "-aq")


def test_compile_caches_outlive_a_restart_but_not_the_image_or_a_failed_start(lab, host):
    layer = {**standin_layer(), "compile.sh": COMPILE}
    host.load_image(IMAGE, [layer], User="1234")

    def starts_seen(**role):
        with fleet.load(engine(lab, {"tp": 1, "retries": 0, **role}, "carol", source=["/compile.sh"])) as deployment:
            deployment.up()
            return [int(line.text.split()[-1]) for line in deployment.logs() if "cache has seen" in line.text]

    assert starts_seen() == [1, 1, 1]
    assert starts_seen(args={"max-num-seqs": 4}) == [2, 2, 2]
    host.load_image(IMAGE, [layer, {"patch": ""}], User="1234")
    assert starts_seen() == [1, 1, 1]
    assert len(host.out("find /var/tmp -name starts").split()) == 3
    assert host.run("ls /var/tmp/fleet-*/.caches", user="alice", check=False).returncode

    lab.fleet("down")
    host.run("rm /var/tmp/fleet-*/demo/serve.0.0/*/ready")  # as if it had been stopped while it compiled
    assert starts_seen() == [1, 1, 1]
