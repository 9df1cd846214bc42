"""Every shipped inventory, on real sshd and real Docker, with stand-ins for the engines and the chips."""

import pytest

import fleet
from tests.lab import wait_for
from tests.lab.furnished import INVENTORIES, stage_sample


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("sample", sorted(path.stem for path in INVENTORIES.glob("*.yaml")))
def test_a_sample_comes_up_answers_and_goes_down(lab, sample):
    inventory = stage_sample(lab, sample)
    before = {name: host.tuning() for name, host in lab.hosts.items()}
    with fleet.load(inventory) as deployment:
        assert deployment.up().changed
        assert deployment.status().ready
        answer = "".join(deployment.ask("你好"))
        assert "simulated" in answer and "你好" in answer
        deployment.down()
    for name, host in lab.hosts.items():
        wait_for(lambda host=host: not host.workload(), f"{name} to be idle")
        assert host.tuning() == before[name]
        assert not host.path("/run/docker.sock").exists() or host.docker("ps", "-aq") == ""
