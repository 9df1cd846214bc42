"""A prefill/decode service on simulated hosts, from the command line and from a script."""

import json
import os
import signal
import subprocess
import sys

import pytest

import fleet
from fleet import assets
from tests.lab import wait_for

SAMPLE = assets.shipped("inventories") / "a3-2node.yaml"
QUICK = ["env.FLEET_SIM_LOAD_SECONDS=0"]


def cli(*words, expect=0):
    done = subprocess.run([sys.executable, "-m", "fleet", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == expect and "Traceback (most" not in done.stderr.partition("✗")[0], (
        done.stdout + done.stderr
    )
    return done


@pytest.fixture
def service():
    with fleet.load(SAMPLE, sim=True, set=QUICK) as deployment:
        yield deployment
        deployment.down()


def test_it_answers_streams_and_says_that_kv_moved(service, tmp_path):
    events = []
    up = service.up(on_event=events.append)
    assert (up.changed, up.model) == (3, "kimi") and up.endpoint.endswith(":8008")
    assert any("moved from prefill to decode" in event.text for event in events)
    assert [event.subject for event in events if event.state == "ready"][-1] == "proxy"
    pieces = list(service.ask("你好"))
    assert len(pieces) > 1 and "你好" in "".join(pieces)
    (tmp_path / "cat.png").write_bytes(b"\x89PNG")
    assert "image" in cli("ask", "what is this?", "--image", tmp_path / "cat.png").stdout
    assert cli("exec", "decode", "--once", "--", "echo $FLEET_ENDPOINT $FLEET_MODEL").stdout == f"{up.endpoint} kimi\n"
    assert json.loads(cli("status", "--probe", "--json").stdout)["answering"] is True
    first = json.loads(cli("logs", "decode", "-n", "1", "--json").stdout)
    assert (first["role"], first["host"]) == ("decode", "a3-1")


def test_an_empty_200_from_the_proxy_is_no_answer(service):
    service.up()
    (decode,) = [process for process in service.status().processes if process.role == "decode"]
    os.kill(decode.pid, signal.SIGKILL)
    with pytest.raises(fleet.Failed, match="HTTP 200 with an empty body"):
        list(service.ask("hello"))
    assert service.status(probe=True).answering is False
    assert service.up().changed == 1


def test_a_shared_setting_restarts_both_sides_and_an_own_one_does_not(service):
    service.up()

    def restarts(*overrides):
        with fleet.load(SAMPLE, sim=True, set=[*QUICK, *overrides]) as edited:
            return {change.subject: change.reasons for change in edited.plan()}

    assert restarts("roles.decode.args.max-num-seqs=64") == {"decode.0": ("--max-num-seqs: 32 → 64",)}
    both = restarts("roles.decode.dp=2")
    assert both.keys() == {"prefill.0", "decode.0"} and "shared decode.dp: 4 → 2" in both["prefill.0"]
    assert restarts("roles.decode.port=1027").keys() == {"decode.0", "proxy.0"}
    assert restarts("roles.decode.retries=5", "roles.decode.ready.timeout=5") == {}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["up", "no-such.yaml"], "no-such.yaml: no such file"),
        (["up", SAMPLE], "sample address"),
        (["up", SAMPLE, "--set", "roles.decode.tpp=2"], "Did you mean 'tp'"),
        (["up", SAMPLE, "--sim", "--set", "roles.decode.tp=8"], "32"),
        (["status", "-i", "nameless"], "neither a file nor a deployment"),
        (["status", "-i", SAMPLE], "sample address"),
    ],
)
def test_bad_input_is_one_message_and_one_document(words, message):
    done = cli(*words, "--json", expect=2)
    assert message in done.stderr and done.stderr.count("✗") == 1
    assert json.loads(done.stdout)["exit_code"] == 2
    assert not (assets.home() / "deployments").exists()


def test_the_service_answers_while_another_instance_loads_and_only_stays_truthful():
    small = [*QUICK, "roles.decode.dp=2"]
    with (
        fleet.load(SAMPLE, sim=True, set=small) as one,
        fleet.load(SAMPLE, sim=True, set=[*small, "roles.decode.instances=2"]) as two,
        fleet.load(SAMPLE, sim=True, set=[*small, "roles.proxy.port=8009"]) as moved,
    ):
        try:
            assert one.up(only="prefill").endpoint is None
            one.up()
            assert moved.up(only="prefill").endpoint.endswith(":8008")
            events = []
            assert two.up(on_event=events.append).changed == 2
            order = [(event.subject, event.state) for event in events if event.kind == "process"]
            assert ("proxy", "stopping") not in order
            assert order.index(("decode.1.0", "ready")) < order.index(("proxy", "starting"))
            with pytest.raises(fleet.Refused, match=r"would go on sending requests to decode\.1"):
                one.up(only="decode")
            assert one.up().changed == 2
        finally:
            one.down()


def test_nothing_is_restarted_onto_a_colleagues_job_or_with_another_key(monkeypatch):
    monkeypatch.setenv("THE_KEY", "first-key")
    with fleet.load(SAMPLE, sim=True, set=[*QUICK, "api_key_env=THE_KEY"]) as service:
        try:
            service.up()
            os.kill(service.status().processes[1].pid, signal.SIGTERM)
            wait_for(lambda: service.status().processes[1].detail.endswith("ago"), "decode to end")
            with open(assets.home() / "sim/kimi-pd/hosts/a3-1/dev/davinci3"):  # what npu-smi shows as a job
                with pytest.raises(fleet.Refused, match="chips 3 on a3-1 are in use"):
                    service.restart("decode")
                assert "(not fleet's)" in cli("ls").stdout
            assert service.restart("decode").changed == 1
            monkeypatch.setenv("THE_KEY", "second-key")
            with pytest.raises(fleet.BadInput, match="not the one"):
                service.restart("decode")
        finally:
            service.down()
