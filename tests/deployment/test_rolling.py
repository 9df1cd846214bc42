"""Changes behind a gateway, on simulated hosts, under clients that never retry."""

import os
import signal
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

import fleet
from fleet.inventory import to_data, to_yaml
from tests.deployment.servers import pids
from tests.lab import wait_for
from tests.load import Load
from tests.plan.build import inventory, on

PAIRS = {"prefill": on(0, 1, tp=2), "decode": on(0, 1, tp=2, retries=0), "proxy": {}}
STAND_INS = {"FLEET_SIM_LOAD_SECONDS": "0", "FLEET_SIM_TOKEN_SECONDS": "0.03"}
FLAG = "args.seed=7"


@pytest.fixture
def service(tmp_path):
    @contextmanager
    def launch(roles=PAIRS, **keys):
        """Yields a function that loads the inventory with overrides, and the endpoint."""
        path, opened = tmp_path / "test.yaml", []
        path.write_text(to_yaml(to_data(inventory(roles, 2, **{"gateway": True, "env": STAND_INS, **keys}))))

        def load(*overrides):
            opened.append(fleet.load(path, sim=True, set=overrides))
            return opened[-1]

        try:
            yield load, load().up().endpoint
        finally:
            load().down()
            for deployment in opened:
                deployment.close()

    return launch


def status_of(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.slow
def test_a_change_and_a_bad_change_drop_nothing(service):
    with service() as (load, endpoint), Load(endpoint, clients=4) as clients:
        before, planned = pids(load()), load(FLAG).plan()
        assert not planned.outage and planned.waves == [["prefill.0", "decode.0"], ["prefill.1", "decode.1"]]
        with clients.step("a flag"):
            assert load(FLAG).up().changed == 5
        assert [key for key, pid in pids(load()).items() if before.get(key) == pid] == [("gateway", 0, 0)]

        with clients.step("a bad change"), pytest.raises(fleet.Failed, match=r"(?s)simulated failure.*put back"):
            load(FLAG, "roles.decode.env.FLEET_SIM_FAIL=always").up()
        assert load().status().ready and load(FLAG).plan() == [] and "FLEET_SIM_FAIL" not in load().show()
    assert not clients.failures, clients.report()


@pytest.mark.slow
def test_an_instance_that_is_ready_but_fails_its_proof_takes_no_request(service):
    with service() as (load, endpoint), Load(endpoint, clients=4) as clients:
        with clients.step("no KV"), pytest.raises(fleet.Failed, match=r"(?s)KV transfer.*failed.*put back"):
            load("roles.decode.env.FLEET_SIM_KV_LINK_DOWN=all").up()
        assert load().status(probe=True).ready
    assert not clients.failures, clients.report()
    assert len({outcome.text for outcome in clients.outcomes}) == 1


@pytest.mark.slow
def test_restart_and_removing_the_first_host_drop_nothing(service):
    with service() as (load, endpoint), Load(endpoint, clients=4) as clients:
        for role in ("decode", "prefill.1", "proxy"):
            before = pids(load())
            with clients.step(f"restart {role}"):
                load().restart(role)
            assert pids(load()) != before
        before = pids(load())
        with clients.step("remove a host"):
            load("roles.decode.hosts=[h1]").up()
        assert {key: pid for key, pid in pids(load()).items() if key[0] == "decode"} == {
            ("decode", 1, 0): before["decode", 1, 0]
        }
        with clients.step("add it again"):
            load().up()
        assert pids(load())["decode", 1, 0] == before["decode", 1, 0] and load().status().ready
    assert not clients.failures, clients.report()


SHAPES = {
    "layerwise": (PAIRS, {"kv": {"connector": "MooncakeLayerwiseConnector"}}),
    "vllm-router": ({"serve": on(0, 1, tp=2), "proxy": {}}, {}),
    "sglang-router": (PAIRS, {"engine": "sglang"}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("roles", "keys"), SHAPES.values(), ids=SHAPES)
def test_each_kind_of_proxy_rolls_behind_the_key(service, monkeypatch, roles, keys):
    monkeypatch.setenv("TEST_KEY", "k-123456")
    with service(roles, api_key_env="TEST_KEY", **keys) as (load, endpoint):
        assert status_of(f"{endpoint}/v1/models") == 401
        with Load(endpoint, clients=4, key="k-123456") as clients, clients.step("a variable"):
            load("env.A=1").up()
        assert not clients.failures, clients.report()
        assert load("env.A=1").up().changed == 0


@pytest.mark.slow
def test_an_outage_is_said_first_and_the_gateway_answers_503_meanwhile(service):
    with service({"prefill": on(0, tp=2), "decode": on(1, tp=2), "proxy": {}}) as (load, endpoint):
        assert "in place of prefill.0, decode.0" in load(FLAG).plan().outage_reason
        seen = []

        def listen(event):
            if event.kind == "warning" or (event.state == "starting" and event.subject == "decode"):
                seen.append((event.text, status_of(f"{endpoint}/healthcheck")))

        load(FLAG).up(on_event=listen)
        assert seen[0][0].startswith("There will be an outage") and seen[0][1] == 200
        assert {status for _, status in seen[1:]} == {503}
        assert status_of(f"{endpoint}/healthcheck") == 200


@pytest.mark.slow
def test_a_gateway_comes_dies_and_goes_without_restarting_an_engine(service):
    def engines(deployment):
        return {key: pid for key, pid in pids(deployment).items() if key[0] in ("prefill", "decode")}

    with service(gateway=False) as (load, endpoint):
        before = engines(load())
        assert load("gateway=true").plan().outage and load("gateway=true").up().endpoint == endpoint
        os.kill(pids(load())["gateway", 0, 0], signal.SIGKILL)
        wait_for(lambda: not load().status().ready, "the gateway's end")
        load("gateway=true").up()
        load("gateway=true").restart("proxy")
        assert load().status(probe=True).ready
        load().up()
        assert {process.role for process in load().status(probe=True).processes} == {"prefill", "decode", "proxy"}
        assert engines(load()) == before and status_of(f"{endpoint}/healthcheck") == 200


@pytest.mark.slow
def test_a_drain_ends_at_its_limit_and_says_so(service):
    roles = {"serve": on(0, 1, tp=2), "proxy": {}}
    slow = {**STAND_INS, "FLEET_SIM_TOKEN_SECONDS": "60"}
    with service(roles, gateway={"drain": "1s"}, env=slow, verify=False) as (load, endpoint):
        events = []
        with Load(endpoint, clients=1, limit=1) as clients:
            load().restart("proxy", on_event=events.append)
        assert any("1 request(s) did not end within 1 s" in event.text for event in events) and clients.failures


@pytest.mark.slow
def test_a_mistake_in_verify_does_not_close_the_service_at_the_next_change(service):
    with service() as (load, endpoint), Load(endpoint, clients=2) as clients:
        with pytest.raises(fleet.Failed, match="/v1/typo"):
            load("verify.path=/v1/typo").up()
        with clients.step("the correction, with a flag"):
            load(FLAG).up()
    assert not clients.failures, clients.report()
