"""`up` and `status --probe` say that KV moved only on evidence, and fail when an engine logs that it did not."""

import json
import os
import re
import shlex
import signal
from contextlib import contextmanager

import pytest

import fleet
from fleet.inventory import Ssh, to_data, to_yaml
from fleet.lifecycle.proof import witness
from fleet.lifecycle.proof.routes import protocol_of, routes_of
from fleet.plan import shown
from fleet.remote.logs import kv_proof
from fleet.ssh import Pool
from tests.deployment.test_service import QUICK, SAMPLE, cli
from tests.plan.build import inventory, on, plan

MOVED = "KV cache moved from prefill to decode"
V1, LAYERWISE, NIXL = "MooncakeConnectorV1", "MooncakeLayerwiseConnector", "NixlConnector"
LINK_DOWN = {"FLEET_SIM_KV_LINK_DOWN": "all"}
STRAIGHT_TO_DECODE = {
    "command": ["vllm-router", "--port", "8000", "--worker-urls", "http://{{ roles.decode.address }}:8200"],
    "port": 8000,
}


def two_pairs(prefill=None, decode=None):
    """Each role on h0 and h1, with these variables on h1. A proxy's first request goes to the pair on h0."""
    roles = {
        role: on(0, 1, tp=2, per_host={"h1": {"env": env or {}}})
        for role, env in {"prefill": prefill, "decode": decode}.items()
    }
    return {**roles, "proxy": {}}


@pytest.fixture
def simulated(tmp_path):
    @contextmanager
    def load(roles, **keys):
        path = tmp_path / "test.yaml"
        path.write_text(to_yaml(to_data(inventory(roles, 2, **keys))))
        with fleet.load(path, sim=True, set=QUICK) as deployment:
            try:
                yield deployment
            finally:
                deployment.down()

    return load


def said_by_up(deployment):
    events = []
    deployment.up(on_event=events.append)
    return "\n".join(event.text for event in events)


def test_the_transfer_is_proved_where_there_is_no_proxy(simulated):
    with simulated({"prefill": on(0, tp=2), "decode": on(1, tp=2)}) as deployment:
        assert MOVED in said_by_up(deployment)
    with (
        simulated({"prefill": on(0, tp=2), "decode": on(1, tp=2, env=LINK_DOWN)}) as deployment,
        pytest.raises(fleet.Failed, match="Failed to transfer KV cache"),
    ):
        deployment.up()


def test_a_decoder_that_counts_its_kv_but_logs_a_failed_pull_fails_up_and_the_probe():
    try:
        done = cli(
            "up", SAMPLE, "--sim", "--set", *QUICK, "--set", "roles.decode.env.FLEET_SIM_KV_LINK_DOWN=3", expect=1
        )
        assert "to decode on a3-1 (DP rank 3) failed" in done.stderr
        assert "Failed to transfer KV cache" in done.stderr and "fleet check" in done.stderr
        assert "moved" not in done.stdout and "is up" not in done.stdout
        cli("status")
        status = json.loads(cli("status", "--probe", "--json", expect=1).stdout)
        assert status["answering"] is False
        assert "Failed to transfer KV cache" in status["probe"] and "fleet check" in status["probe"]
    finally:
        cli("down")


@pytest.mark.parametrize(
    ("keys", "side", "line"),
    [
        ({"kv": {"connector": V1}}, "prefill", "decode.1.0 on h1: .*Failed to transfer KV cache"),
        ({"kv": {"connector": LAYERWISE}}, "decode", "prefill.1.0 on h1: .*Mooncake transfer failed"),
        ({"kv": {"connector": NIXL}}, "decode", "decode.1.0 on h1: .*NIXL transfer failure"),
        ({"engine": "sglang"}, "prefill", "decode.1.0 on h1: .*Decode transfer failed"),
    ],
    ids=["v1", "layerwise", "nixl", "sglang"],
)
def test_the_pair_that_the_proxy_does_not_pick_is_proved_too(simulated, keys, side, line):
    with simulated(two_pairs(**{side: LINK_DOWN}), **keys) as broken:
        with pytest.raises(fleet.Failed, match=rf"prefill\.1\.0 on h1 to decode\.1\.0 on h1 failed.*\n  {line}"):
            broken.up()
        with simulated(two_pairs(), **keys) as mended:
            assert MOVED in said_by_up(mended)


@pytest.mark.parametrize(
    ("keys", "proxy", "why"),
    [
        ({"env": {"VLLM_LOGGING_LEVEL": "WARNING"}}, {}, "decode reported no finished transfer"),
        ({"kv": {"connector": "P2pNcclConnector"}}, {}, "decode reported no finished transfer"),
        ({}, STRAIGHT_TO_DECODE, "computed the prompt itself"),
    ],
    ids=["quiet log", "unknown connector", "a proxy that skips prefill"],
)
def test_without_evidence_it_is_not_confirmed(simulated, monkeypatch, keys, proxy, why):
    monkeypatch.setattr(witness, "EVIDENCE_SECONDS", 0.2)
    with simulated({"prefill": on(0), "decode": on(1), "proxy": proxy}, **keys) as deployment:
        said = said_by_up(deployment)
        assert why in deployment.status(probe=True).kv
    assert "not confirmed" in said and why in said and "moved" not in said


def test_a_frozen_replica_fails_the_probe_although_the_front_answers(simulated, monkeypatch):
    monkeypatch.setattr("fleet.deployment.status.PROBE_SECONDS", 2)
    monkeypatch.setattr("fleet.lifecycle.heal.hangs.FROZEN_SECONDS", 1)
    with simulated({"serve": on(0, 1)}) as deployment:
        deployment.up()
        os.kill(deployment.status().processes[1].pid, signal.SIGSTOP)
        status = deployment.status(probe=True)
    assert status.answering is False and "serve.1 on h1 hangs: a signal has stopped" in status.probe


def specs_of(made):
    fields = ("id", "kind", "port", "host")
    return [{**{key: getattr(p, key) for key in fields}, "label": p.id, "settings": shown(p)} for p in made.processes]


@pytest.mark.parametrize(
    ("decode", "expected"),
    [
        (on(1, tp=4), [("decode.0.0", None)]),
        (on(1, 2, tp=8, dp=4), [("decode.0.0", rank) for rank in range(4)]),
        (on(1, 2, tp=8, dp=4, dp_mode="external"), [(f"decode.0.{rank}", None) for rank in range(4)]),
        (on(1, 2, tp=8, dp=4, dp_mode="hybrid"), [(f"decode.0.{n}", rank) for n in range(2) for rank in range(2)]),
    ],
)
def test_every_server_and_dp_rank_is_on_a_route(decode, expected):
    routes = routes_of(specs_of(plan({"prefill": on(0, tp=8), "decode": decode}, 3, kv={"pool": "mooncake"})))
    assert [(route.decode.spec["id"], route.decode.dp_rank) for route in routes] == expected
    assert {protocol_of(route) for route in routes} == {"pull"}


def test_sgl_router_finds_prefill_and_decode_in_one_list(simulated):
    roles = {"prefill": on(0), "decode": on(1), "proxy": {"entrypoint": ["sgl-router"], "args": {"model-id": "m"}}}
    assert " ".join(plan(roles, 2, engine="sglang").processes[-1].argv) == (
        "sgl-router --host 0.0.0.0 --port 8000 "
        "--worker-urls http://198.51.100.1:8100 http://198.51.100.2:8200 --no-tokenizer --model-id m"
    )
    with simulated(roles, engine="sglang") as deployment:
        assert MOVED in said_by_up(deployment)


def test_a_restarted_prefiller_is_not_mistaken_for_the_old_one(simulated):
    with simulated({"prefill": on(0), "decode": on(1), "proxy": {}}, kv={"connector": NIXL}) as deployment:
        deployment.up()
        events = []
        deployment.restart("prefill", on_event=events.append)
        assert any(MOVED in event.text for event in events)
        assert deployment.plan() == []


def test_a_request_that_generates_nothing_is_no_evidence(simulated):
    roles = {"prefill": on(0, env=LINK_DOWN), "decode": on(1), "proxy": {}}
    with (
        simulated(roles, engine="sglang", verify={"path": "/v1/models"}) as deployment,
        pytest.raises(fleet.Failed, match="Decode transfer failed"),
    ):
        deployment.up()


def test_a_request_for_the_users_own_proxy_is_not_sent_to_the_replicas(simulated):
    roles = {"serve": on(0, 1), "proxy": {"command": ["my-gateway"], "port": 9000}}
    with simulated(roles, verify={"path": "/api/ask"}) as deployment:
        assert deployment.up().endpoint.endswith(":9000")


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ("KV cache transfer for request cmpl-ours-0-be012e56 took 1.52 ms (1 groups, 2 blocks).", True),
        ("KV cache transfer for request cmpl-theirs-0-be012e56 took 1.52 ms (1 groups, 2 blocks).", False),
        ("Number of completed KV cache recv requests: 2, receive requests: {'cmpl-theirs-0', 'cmpl-ours-0'}", True),
        ("Number of completed KV cache recv requests: 1, receive requests: {'cmpl-theirs-0'}", False),
    ],
)
def test_another_clients_transfer_is_no_evidence(line, counts):
    assert bool(re.search(witness.success_pattern("ours"), line)) == counts


@pytest.mark.parametrize("for_others", [True, False])
def test_the_layerwise_callback_is_open_to_other_hosts_only_for_their_ranks(lab, for_others):
    head, follower = lab.add_all(2)
    with Pool({"head": Ssh(host=head.address, **lab.ssh())}) as pool:
        callback = pool.link("head").stream(kv_proof.metaserver, address=head.address, for_others=for_others)
        url = next(callback)["url"].replace("127.0.0.1", head.address)

        def post(to):
            script = "import sys, urllib.request as u; u.urlopen(sys.argv[1], b'[1]', 10)"
            return follower.run(shlex.join(["python3", "-c", script, to]), check=False).returncode == 0

        assert not post(url + "x")
        assert post(url) == for_others
        if for_others:
            assert next(callback) == {"params": [1]}
