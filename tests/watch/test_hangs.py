"""Hung or busy, on the stand-in engines. SIGUSR1 makes a stand-in's worker hang without stopping."""

import signal
import tarfile

import pytest

import fleet
from fleet.deployment import status
from fleet.lifecycle.heal import examination, hangs, naming
from tests.deployment.servers import inventory, pids
from tests.lab import wait_for
from tests.lab.furnished import furnish_host, stage_sample
from tests.watch.support import kill, said

PY_SPY = '#!/bin/sh\necho "stand-in py-spy $*: $(cat /proc/$4/comm), $(grep State /proc/$4/status)"\n'


@pytest.fixture
def impatient(monkeypatch):
    for module in (examination, naming, status):
        monkeypatch.setattr(module, "PROBE_SECONDS", 3)


def members(bundle):
    with tarfile.open(bundle) as archive:
        return {one.name.partition("/")[2]: archive.extractfile(one).read().decode() for one in archive}


@pytest.mark.slow
def test_a_stopped_decoder_in_a_container_is_named_by_every_verb_and_mended(lab, tmp_path, monkeypatch):
    for module in (hangs, naming):
        monkeypatch.setattr(module, "FROZEN_SECONDS", 1)
    path = stage_sample(lab, "a3-2node")
    with fleet.load(path) as deployment:
        deployment.up()
        before = pids(deployment)
        host = lab.hosts[next(one.host for one in deployment.status().processes if one.role == "decode")]
        core = host.processes("VLLM::EngineCore")[0]
        host.write("/usr/local/bin/py-spy", PY_SPY, mode=0o755)
        host.kill(core.pid, sig=signal.SIGSTOP)

        named = f"decode.0 on {host.name} hangs: a signal has stopped VLLM::EngineCore (pid {core.pid})"
        assert deployment.status(probe=True).probe == named
        assert named in lab.fleet("up", path, expect=1).stderr
        cause = deployment.diagnose().cause
        assert (cause.kind, cause.process) == ("engine-hung", "VLLM::EngineCore") and cause.source.startswith("decode")

        watched, alerts = said(deployment)
        assert watched == fleet.Watched(["decode.0"])
        assert alerts[0].startswith(named) and "KV cache moved" in alerts[1]
        assert {key[0] for key, pid in pids(deployment).items() if pid != before[key]} == {"decode"}
        assert deployment.diagnose(bundle=tmp_path / "bug.tar.gz").cause is None

        (proxy,) = [one for one in deployment.status().processes if one.role == "proxy"]
        lab.hosts[proxy.host].kill(proxy.pid, sig=signal.SIGSTOP)
        assert deployment.watch(once=True) == fleet.Watched(["proxy.0"])
    saved = {
        name.rpartition("/")[2]: text
        for name, text in members(tmp_path / "bug.tar.gz").items()
        if "evidence/decode.0.0/1/" in name
    }
    assert set(saved) == {f"{name}.txt" for name in ("why", "dmesg", "npu-smi", "threads", "stacks", "metrics")}
    assert saved["stacks.txt"].count(f"--nonblocking --pid {core.pid}: VLLM::EngineCor, State:\tT") == 2
    assert "T (stopped)" in saved["threads.txt"] and "vllm:" in saved["metrics.txt"] and "NPU" in saved["npu-smi.txt"]


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "worker"), [("vllm", "VLLM::EngineCore"), ("sglang", "sglang::scheduler")])
def test_a_deadlock_is_mended_only_when_it_has_lasted(lab, monkeypatch, impatient, engine, worker):
    host = furnish_host(lab.add("h1"))
    monkeypatch.setenv("KEY", "open-sesame")
    keys = {"hardware": "ascend-a3", "engine": engine, "model": "/weights/model", "api_key_env": "KEY"}
    with fleet.load(inventory(lab, {"serve": {"tp": 2}}, **keys)) as deployment:
        deployment.up()
        assert deployment.watch(once=True) == fleet.Watched([])
        (core,) = host.processes(worker)
        host.kill(core.pid, sig=signal.SIGUSR1)
        assert deployment.status().ready
        assert deployment.status(probe=True).probe.startswith("serve.0 on h1 may hang")
        events = []
        assert deployment.diagnose(on_event=events.append).cause is None and "may hang" in events[0].text
        for _ in range(2):
            watched, alerts = said(deployment)
            assert "may hang" in watched.problems[0] and alerts == [] and host.alive(core.pid)

        monkeypatch.setattr(hangs, "HUNG_SECONDS", 5)  # more than one probe lasts, so earlier runs have to count
        monkeypatch.setenv("KEY", "another")
        with pytest.raises(fleet.BadInput, match="does not hold the API key"):
            deployment.watch(once=True)
        monkeypatch.setenv("KEY", "open-sesame")
        watched, alerts = said(deployment)
        assert watched == fleet.Watched(["serve.0"]) and f"{worker} (pid {core.pid}) has not answered" in alerts[0]


@pytest.mark.slow
def test_chips_that_a_colleague_took_are_waited_for(lab):
    host = furnish_host(lab.add("h1"))
    keys = {"hardware": "ascend-a3", "model": "/weights/model"}
    with (
        fleet.load(inventory(lab, {"serve": {"tp": 2}}, **keys)) as ours,
        fleet.load(inventory(lab, {"serve": {"tp": 2, "port": 9000}}, name="theirs", **keys)) as theirs,
    ):
        ours.up()
        host.kill(host.processes("VLLM::EngineCore")[0].pid)
        wait_for(lambda: not host.out("ls /var/tmp/fleet-claims-*/*.claim 2>/dev/null || true"), "the claim to end")
        theirs.up()
        watched, alerts = said(ours)
        assert "has to wait: serve needs chips 0-1 on h1, which theirs" in alerts[0] and not watched.mended
        theirs.down()
        assert ours.watch(once=True) == fleet.Watched(["serve.0"])


@pytest.mark.slow
def test_a_repair_whose_proof_fails_is_not_called_well(lab):
    host = furnish_host(lab.add("h1"))
    keys = {"hardware": "ascend-a3", "model": "/weights/model", "source": ["/tmp/link.sh"]}
    host.write("/tmp/link.sh", "")
    with fleet.load(inventory(lab, {"prefill": {"tp": 2}, "decode": {"tp": 2}, "proxy": {}}, **keys)) as deployment:
        deployment.up()
        host.write("/tmp/link.sh", "export FLEET_SIM_KV_LINK_DOWN=all")
        kill(host, deployment, "decode")
        watched, alerts = said(deployment)
        assert "The proof after the repair failed: the KV transfer" in alerts[-1] and len(alerts) == 2
        with pytest.raises(fleet.BadInput):
            deployment.restart("absent")  # it takes the lock, and proves nothing
        watched, alerts = said(deployment)
        assert "The proof after the repair failed" in watched.problems[0] and alerts == []
