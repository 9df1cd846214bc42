"""bench, top and profile from end to end, on simulated hosts."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fleet
from fleet.deployment.profile import ANALYSE_AND_LIST
from fleet.measure import load, meter
from fleet.sim import server_control
from tests.lab import wait_for
from tests.measure.support import PD, QUICK, cli, service

SERVE = "roles: {serve: {hosts: [a]}}\n"
SGLANG = "engine: sglang\n" + PD


def load_clients():
    """The pids of this test's load processes."""
    pids, ours = [], os.fsencode(f"FLEET_ROOT={server_control.folder_of('demo')}/")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"os.dup2(57" in (process / "cmdline").read_bytes() and ours in (process / "environ").read_bytes():
                pids.append(int(process.name))
    return pids


def when_measuring(action):
    """A listener that acts once, when the warm-up is over."""
    waiting = [action]
    return lambda event: event.fraction is not None and waiting and waiting.pop()()


def pid_of(deployment, role):
    return next(process.pid for process in deployment.status().processes if process.role == role)


@pytest.mark.slow
def test_the_commands_measure_compare_and_say_that_it_is_simulated(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-very-secret")
    text = PD + "gateway: true\napi_key_env: TEST_KEY\nworkloads: {chat: {input_len: 200, output_len: 12, seconds: 1}}"
    with service(tmp_path, text, "env.DB_PASSWORD=hunter2", "roles.decode.args.max-num-seqs=4"):
        first = cli("bench", "chat", "--concurrency", "2,12", "--prefix", 0.5, "--json")
        assert (first["valid"], first["simulated"], first["warnings"]) == (True, True, [])
        light, heavy = first["points"]
        assert first["best"] == heavy and heavy["bottleneck"] == "decode" and heavy["failed"] == 0
        assert 180 < heavy["input_tokens"] < 220 and heavy["output_tokens"] == 12
        assert heavy["ttft_ms"]["p50"] > light["ttft_ms"]["p50"]

        cli("up", tmp_path / "demo.yaml", "--sim")
        said = cli("bench", "chat", "--concurrency", "2,12", "--prefix", 0.5, "--report", tmp_path / "r.html")
        assert "simulated" in said and "tokens/s)" in said and "simulated" in (tmp_path / "r.html").read_text()
        compared = cli("compare", 1, 2)
        assert "decode --max-num-seqs: 4 → (none)" in compared and "They are alike" in compared
        assert "No load was shown" in cli("bench", "chat", "--concurrency", 2, "--slo", "tpot=1ms", expect=1)
    stored = "".join(path.read_text() for path in (Path(os.environ["FLEET_HOME"]) / "runs").iterdir())
    assert "hunter2" not in stored and "very-secret" not in stored


@pytest.mark.slow
def test_a_search_finds_the_load_that_a_queue_allows(tmp_path):
    with service(tmp_path, SERVE, "args.max-num-seqs=2", "env.FLEET_SIM_STEP_SECONDS=0.1") as deployment:
        run = deployment.bench(**QUICK, slo="ttft=300ms,attainment=0.5")
    assert run.valid and run.best.concurrency == 2 and run.best.attainment_at_least >= 0.5


def test_an_open_loop_a_data_set_and_several_processes(tmp_path, monkeypatch):
    rows = [{"prompt": "你好 $(x) 'a'"}, {"messages": [{"role": "user", "content": "Hi"}], "output_len": 12}]
    (tmp_path / "d.jsonl").write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setattr(meter, "CHUNKS_A_WORKER", 1)
    monkeypatch.setattr(load.LoadClient, "cores", lambda _: 2)
    monkeypatch.setattr(load, "BUSY", 0)
    with service(tmp_path, SERVE) as deployment:
        seen = []
        keys = {"dataset": tmp_path / "d.jsonl", "output_len": 12, "rate": 40, "seconds": 3}
        run = deployment.bench(**keys, on_event=when_measuring(lambda: seen.extend(load_clients())))
    assert run.valid and len(seen) == 2 and 25 < run.best.requests_per_s < 55
    assert "the client was a limit" in run.warnings[0]


def test_a_decoder_that_is_killed_makes_the_run_invalid(tmp_path):
    with service(tmp_path) as deployment:
        pid = pid_of(deployment, "decode")
        keys = {**QUICK, "seconds": 60, "slo": "tpot=1s", "concurrency": [4, 8]}
        run = deployment.bench(**keys, on_event=when_measuring(lambda: os.kill(pid, signal.SIGKILL)))
        assert not run.valid and run.best is None and len(run.points) == 1
        wait_for(lambda: not load_clients(), "the clients to end", 5)
        assert "requests failed: the stream was" in run.problems[0] and "decode on b ended" in run.problems[1]
        with pytest.raises(fleet.Failed, match="decode on b is not ready"):
            deployment.bench(**QUICK)


def test_a_failed_transfer_makes_the_run_invalid_although_every_stream_is_whole(tmp_path):
    with service(tmp_path, PD + "verify: false", "roles.decode.env.FLEET_SIM_KV_LINK_DOWN=all") as deployment:
        run = deployment.bench(**QUICK)
    assert "Failed to transfer KV cache" in run.problems[0] and run.points[0].failed == 0


@pytest.mark.parametrize("idle_too", [False, True])
def test_a_canary_that_is_wrong_only_under_load_makes_the_run_invalid(tmp_path, monkeypatch, idle_too):
    hear, ask = load.Progress.hear, load.LoadClient.ask

    def spoiled(progress, number, report):
        for result in report["results"]:
            if result["purpose"] == "canary" and result["number"] == 19:
                result["wrong_answer"] = "nonsense"
        return hear(progress, number, report)

    def asked(client, *args, salt="", **more):
        return {**ask(client, *args, salt=salt, **more), "wrong_answer": "nonsense" if salt and idle_too else None}

    monkeypatch.setattr(load.Progress, "hear", spoiled)
    monkeypatch.setattr(load.LoadClient, "ask", asked)
    with service(tmp_path, SERVE) as deployment:
        run = deployment.bench(**{**QUICK, "seconds": 2})
    assert run.valid == idle_too and "canary" in (run.warnings if idle_too else run.problems)[0]


def test_ctrl_c_leaves_no_client_and_top_sees_the_load_until_then(tmp_path):
    text = "roles: {serve: {hosts: [a], tp: 2, instances: 2}, slow: {kind: serve, hosts: [b]}, proxy: {hosts: [a]}}"
    with service(tmp_path, text) as deployment:
        words = [sys.executable, "-m", "fleet", "bench", "--concurrency", "6", "--output-len", "50000"]
        bench = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        refreshes = deployment.top(seconds=0.3)
        wait_for(lambda: sum(rank.running for rank in next(refreshes)) == 6, "the load")
        ranks = cli("top", "--json")["ranks"]
        assert [rank["rank"] for rank in ranks] == ["serve.0.0", "serve.1.0", "slow"]
        assert all(rank["tokens_per_s"] and rank["kv"] and rank["chip_memory"] > 0.8 for rank in ranks)
        assert load_clients()
        bench.send_signal(signal.SIGINT)
        assert "The load has stopped" in bench.communicate(timeout=30)[0] and bench.returncode == 130
        wait_for(lambda: not load_clients(), "the clients to end", 5)
        wait_for(lambda: not any(rank.running for rank in next(refreshes)), "the requests to end")


@pytest.mark.parametrize(
    "text", [PD + "profiling: true", SGLANG + "args: {enable-metrics: true}"], ids=["vllm", "sglang"]
)
def test_both_engines_are_measured_and_profile_brings_each_servers_trace_once(tmp_path, text):
    with service(tmp_path, text, "roles.decode.instances=2") as deployment:
        assert deployment.bench(**QUICK).valid
        for folder in ("first", "second"):
            files = deployment.profile("decode", seconds=0.2, output=tmp_path / folder)
            assert [file.parent.name for file in files] == ["decode.0.0", "decode.1.0"]
            assert json.loads(files[0].read_text())["simulated"]
        assert "is not empty" in cli("profile", "decode", "-o", tmp_path / "first", expect=2)
        assert "has no engine 'proxy'" in cli("profile", "proxy", expect=2)


def test_without_profiling_vllm_is_told_what_it_needs(tmp_path):
    with service(tmp_path, SERVE):
        assert "`profiling: true`" in cli("profile", "serve", expect=1, cwd=tmp_path)


ANALYSE = """
import pathlib
def analyse(folder):
    for rank in pathlib.Path(folder).glob("*_ascend_pt"):
        (rank / "ASCEND_PROFILER_OUTPUT").mkdir()
        for name in ("op_statistic.csv", "step_trace_time.csv", "trace_view.json"):
            (rank / "ASCEND_PROFILER_OUTPUT" / name).touch()
"""


def test_ascends_raw_traces_are_analysed_and_only_the_first_comes_whole(tmp_path):
    """torch_npu is a stand-in here, which writes the files that its documentation names."""
    for folder in ("torch_npu/profiler", "traces/r0_ascend_pt/PROF_raw", "traces/r1_ascend_pt/PROF_raw"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "torch_npu/profiler/profiler.py").write_text(ANALYSE)
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "folder": str(tmp_path / "traces"), "first": "yes"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    names = set(subprocess.check_output(["bash", "-c", ANALYSE_AND_LIST], env=env).decode().split("\0")[1:])
    assert sorted(name[:2] + " " + Path(name).stem for name in names) == [
        "r0 op_statistic",
        "r0 step_trace_time",
        "r0 trace_view",
        "r1 op_statistic",
        "r1 step_trace_time",
    ]
