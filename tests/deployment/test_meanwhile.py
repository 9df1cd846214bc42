"""What happens on the hosts between the decision and the start, over real sshd."""

import pytest

import fleet
from tests.deployment.servers import inventory, pids, server, states
from tests.lab import wait_for
from tests.lab.furnished import furnish_host


def test_a_process_that_dies_during_the_preparation_is_started_and_costs_no_attempt(lab):
    host = lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001, retries=0)})) as deployment:
        deployment.up()
        (pid,) = pids(deployment).values()
        events = []

        def kill_it(event):
            events.append(event)
            if event.kind == "play" and event.subject == "tune":
                host.kill(pid)
                wait_for(lambda: not host.processes("/supervisor "), "its supervisor to end")

        assert deployment.up(on_event=kill_it).changed == 1
        assert states(deployment) == {"a": "ready"}
        assert any("a on h1 was killed by SIGKILL" in event.text for event in events)


def test_restart_does_not_start_a_crashed_instance_onto_chips_that_were_taken_meanwhile(lab, monkeypatch):
    monkeypatch.setattr("fleet.lifecycle.launch.CHIP_WAIT_SECONDS", 0)
    host = furnish_host(lab.add("h1"))
    roles = {"a": {"command": ["sleep", "999"], "instances": 2, "tp": 1}}

    def take_chip_1(event):
        if event.kind == "process" and event.state == "stopped":
            host.spawn("exec sleep 777 </dev/davinci1")
            wait_for(lambda: host.processes("sleep 777"))

    with fleet.load(inventory(lab, roles, hardware="ascend-a3")) as deployment:
        deployment.up()
        host.kill(pids(deployment)["a", 1, 0])
        wait_for(lambda: deployment.status().processes[1].state == "failed")
        with pytest.raises(fleet.Refused, match="chips 1 on h1 are in use"):
            deployment.restart("a", on_event=take_chip_1)
