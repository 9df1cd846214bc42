"""The watcher on real vLLM: it mends an EngineCore that is killed or stopped, and leaves a busy server alone."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fleet
from fleet.lifecycle.heal import examination, hangs
from tests.lab import wait_for
from tests.real.support import START_SECONDS, answer, http, metric
from tests.real.test_fleet import cpu_pd, down_leaves_nothing, serve_only, states

pytestmark = [pytest.mark.real, pytest.mark.timeout(4 * START_SECONDS)]


def test_a_killed_and_a_stopped_engine_core_are_mended(lab):
    lab.fleet("up", cpu_pd(lab, {"p": ["prefill", "proxy"], "d": ["decode"]}), timeout=START_SECONDS)
    host, endpoint, before = lab.hosts["d"], f"http://{lab.hosts['p'].address}:8000", states(lab)
    assert lab.fleet("watch", "--once").stdout == ""
    assert "moved from prefill to decode" in lab.fleet("status", "--probe").stdout  # the probes have done no harm

    (core,) = host.processes("VLLM::EngineCore")
    host.kill(core.pid, sig=signal.SIGSTOP)
    named = f"decode.0 on d hangs: a signal has stopped VLLM::EngineCore (pid {core.pid})"
    assert named in lab.fleet("status", "--probe", expect=1).stdout
    said = lab.fleet("watch", "--once", timeout=START_SECONDS).stdout
    assert named in said and "moved from prefill to decode" in said
    assert "Paris" in answer(endpoint)
    evidence = said.partition("Evidence: d:")[2].splitlines()[0]
    assert "T (stopped)" in host.read(f"{evidence}/threads.txt")
    assert "vllm:generation_tokens_total" in host.read(f"{evidence}/metrics.txt")

    (core,) = host.processes("VLLM::EngineCore")
    loop = lab.start_fleet("watch")
    host.kill(core.pid)

    def mended():
        assert loop.poll() is None, loop.communicate()
        report = json.loads(lab.fleet("status", "--json", expect=None).stdout)
        cores = [process.pid for process in host.processes("VLLM::EngineCore")]
        return cores not in ([], [core.pid]) and report["ready"] and not report["watcher"]["problems"]

    wait_for(mended, "the loop to mend decode", START_SECONDS)
    loop.send_signal(signal.SIGINT)
    assert "decode.0 is well again" in "".join(filter(None, loop.communicate(timeout=60)))
    assert "Paris" in answer(endpoint)
    assert states(lab)["prefill"]["pid"] == before["prefill"]["pid"]
    down_leaves_nothing(lab)


def test_only_the_counters_tell_a_saturated_server_from_a_hung_one(lab, monkeypatch):
    monkeypatch.setattr(examination, "PROBE_SECONDS", 10)
    monkeypatch.setattr(hangs, "HUNG_SECONDS", 15)
    inventory = cpu_pd(lab, {"h": ["serve"]}, **serve_only(args={"max-num-seqs": 1}))
    with fleet.load(inventory) as deployment, ThreadPoolExecutor(8) as clients:
        endpoint, enough = deployment.up().endpoint, threading.Event()
        pid = deployment.status().processes[0].pid

        def keep_asking():
            while not enough.is_set():
                http(f"{endpoint}/v1/completions", {"prompt": "Once", "max_tokens": 900, "ignore_eos": True}, 3000)

        for _ in range(8):
            clients.submit(keep_asking)
        try:
            wait_for(lambda: sum(metric(endpoint, "vllm:num_requests_waiting")) >= 7, "a queue")
            with pytest.raises(TimeoutError):
                http(f"{endpoint}/v1/completions", {"prompt": "Hi", "max_tokens": 1}, timeout=hangs.HUNG_SECONDS)
            for _ in range(5):
                assert deployment.watch(once=True) == fleet.Watched([])
            assert deployment.diagnose().cause is None
            assert deployment.status().processes[0].pid == pid

            # The same queue in front of a core that does not run. Its state is hidden, as a deadlock has none to show.
            monkeypatch.setattr(hangs, "find_frozen", lambda *_: [])
            (core,) = lab.hosts["h"].processes("VLLM::EngineCore")
            lab.hosts["h"].kill(core.pid, sig=signal.SIGSTOP)
            enough.set()
            wait_for(lambda: deployment.watch(once=True).problems, "a first silence")
            assert deployment.status().processes[0].pid == pid
            events = []
            assert deployment.watch(once=True, on_event=events.append) == fleet.Watched(["serve.0"])
            assert f"hangs: VLLM::EngineCore (pid {core.pid}) has not answered" in events[0].text
            assert "Paris" in answer(endpoint)
        finally:
            enough.set()
            deployment.down()
