"""The watcher behind a gateway, on the stand-in engines."""

import signal

import pytest

import fleet
from fleet.lifecycle.heal import triage
from tests.deployment.servers import inventory, pids
from tests.lab import wait_for
from tests.lab.furnished import furnish_host
from tests.load import Load
from tests.watch.support import said

pytestmark = pytest.mark.slow


def pairs(lab, decoders):
    roles = {"prefill": {"tp": 2}, "decode": {"tp": 2, "instances": decoders}, "proxy": {}}
    model = {"path": "/weights/model", "name": "m"}
    env = {"FLEET_SIM_LOAD_SECONDS": "0"}
    return inventory(lab, roles, hardware="ascend-a3", model=model, gateway=True, env=env)


def row(deployment, role, instance=None):
    return next(p for p in deployment.status().processes if p.role == role and instance in (None, p.instance))


def strike(host, deployment, role, instance=None):
    pid = row(deployment, role, instance).pid
    host.kill(*(process.pid for process in host.processes() if pid in (process.pid, process.parent)))
    wait_for(lambda: row(deployment, role, instance).state == "failed", f"{role} to be seen dead")


def test_each_part_is_mended_and_a_decoder_that_has_to_wait_is_taken_out(lab, monkeypatch):
    host = furnish_host(lab.add("h1"))
    with fleet.load(pairs(lab, decoders=2)) as deployment:
        endpoint = deployment.up().endpoint
        before = pids(deployment)
        host.kill(before["decode", 1, 0], sig=signal.SIGSTOP)
        watched, alerts = said(deployment)
        assert watched == fleet.Watched(["decode.1"]) and alerts[0].startswith("decode.1 on h1 hangs")

        monkeypatch.setattr(triage, "BACK_OFF_SECONDS", (0, 1000, 1000))
        strike(host, deployment, "decode", 1)
        assert "The next restart is in" in deployment.watch(once=True).problems[0]
        with Load(endpoint, model="m", clients=2, tokens=4) as load:
            load.more(20)
            monkeypatch.setattr(triage, "BACK_OFF_SECONDS", (0, 0, 0))
            assert deployment.watch(once=True) == fleet.Watched(["decode.1"])
            load.more(20)
        assert not load.failures, load.report()

        for role in ("proxy", "gateway"):
            strike(host, deployment, role)
            watched = deployment.watch(once=True)
            assert [name.partition(".")[0] for name in watched.mended] == [role] and not watched.problems
        host.kill(row(deployment, "gateway").pid, sig=signal.SIGSTOP)
        assert deployment.watch(once=True) == fleet.Watched(["gateway.0"])
        assert deployment.status(probe=True).ready
        assert all(pids(deployment)[role, 0, 0] == before[role, 0, 0] for role in ("prefill", "decode"))


def test_without_its_only_decoder_the_gateway_is_closed_and_the_proxy_is_not_blamed(lab, monkeypatch):
    host = furnish_host(lab.add("h1"))
    monkeypatch.setattr(triage, "MAX_RESTARTS", 1)
    with fleet.load(pairs(lab, decoders=1)) as deployment:
        deployment.up()
        strike(host, deployment, "decode")
        assert deployment.watch(once=True) == fleet.Watched(["decode.0"])
        strike(host, deployment, "decode")
        (problem,) = deployment.watch(once=True).problems
        assert problem.startswith("decode.0") and "given up" in problem
        assert "answers 503" in row(deployment, "gateway").detail
        assert said(deployment) == (fleet.Watched([], [problem]), [])


def test_while_a_host_is_silent_the_route_stays_as_it_is(lab):
    h1, h2 = map(furnish_host, lab.add_all(2))
    roles = {"serve": {"tp": 16, "hosts": ["h1", "h2"]}, "proxy": {}}
    path = inventory(lab, roles, hardware="ascend-a3", model="/weights/model", gateway=True)
    with fleet.load(path) as deployment:
        deployment.up()
        strike(h1, deployment, "serve", 0)
        proxy = row(deployment, "proxy").pid
        h2.power_off()
        watched = deployment.watch(once=True)
        assert watched.unreachable == ["h2"] and "until every host answers" in watched.problems[1]
        assert row(deployment, "proxy").pid == proxy and row(deployment, "serve", 0).state == "failed"
        h2.boot()
        assert deployment.watch(once=True) == fleet.Watched(["serve.0", "serve.1"])
