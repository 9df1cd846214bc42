"""The stand-ins have the real programs' habits, and fail on the same wiring mistakes."""

import ast
import json
import os
import re
import signal
import socket
import sys
from pathlib import Path

import pytest

from fleet.sim import standins
from tests.lab import wait_for
from tests.sim.bench import CHAT, alive, http

V1, LAYERWISE = "MooncakeConnectorV1", "MooncakeLayerwiseConnector"


def kv(role, connector=V1, prefill_tp=2, decode_tp=1, **more):
    sizes = {"prefill": {"tp_size": prefill_tp, "dp_size": 1}, "decode": {"tp_size": decode_tp, "dp_size": 1}}
    config = {"kv_connector": connector, "kv_role": role, "kv_port": "30100", "kv_connector_extra_config": sizes}
    return "--kv-transfer-config", {**config, "engine_id": role, **more}


def start_pd(bench, connector=V1, script="server", prefill_env=None, **decode_kv):
    prefill = bench.start(bench.a, "vllm serve m --port 1025 -tp 2", *kv("kv_producer", connector), **prefill_env or {})
    decode = bench.start(bench.b, "vllm serve m --port 1026", *kv("kv_consumer", connector, **decode_kv))
    flags = f"--host {bench.a} --port 8008 --prefiller-hosts {bench.a} --prefiller-ports 1025 "
    flags += f"--decoder-hosts {bench.b} --decoder-ports 1026"
    proxy = bench.start(
        bench.a, "python", bench.script(bench.a, f"load_balance_proxy_{script}_example.py"), *flags.split()
    )
    return prefill.ready(), decode.ready(), proxy.ready()


def hits(address, port):
    return float(http(address, port, "/metrics")[1].split()[1])


def core_of(server):
    return int(re.search(r"EngineCore_DP0 pid=(\d+)", server.log)[1])


def test_standins_are_python_37_and_import_only_the_standard_library():
    for path in Path(standins.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 7))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            assert {name.split(".")[0] for name in names} <= sys.stdlib_module_names, path


def test_vllm_answers_and_says_that_it_is_simulated(bench):
    bench.start(bench.a, "vllm serve m --served-model-name kimi --host 0.0.0.0", VLLM_API_KEY="k").ready()
    assert http(bench.a, 8000, "/health") == (200, "")
    assert http(bench.a, 8000, body=CHAT)[0] == 401
    answer = json.loads(http(bench.a, 8000, body=CHAT, key="k")[1])["choices"][0]["message"]["content"]
    assert "simulated" in answer and "你好" in answer
    events = re.findall(r"data: (.*)", http(bench.a, 8000, body={**CHAT, "stream": True}, key="k")[1])
    assert events.pop() == "[DONE]"
    assert "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events) == answer
    image = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]}
    assert "1 image" in http(bench.a, 8000, body=image, key="k")[1]
    assert len(json.loads(http(bench.a, 8000, "/v1/embeddings", {"input": ["x", "y"]}, "k")[1])["data"]) == 2
    assert http(bench.a, 8000, body={**CHAT, "model": "other"}, key="k")[0] == 404
    assert http(bench.a, 8000, "/v1/nothing", {}, "k")[0] == 404
    with socket.socket() as other_host:  # the wildcard took only its own host's address
        other_host.bind((bench.b, 8000))


@pytest.mark.parametrize(
    ("connector", "script"), [(V1, "server"), ("NixlConnector", "server"), (LAYERWISE, "layerwise_server")]
)
def test_kv_moves_and_a_dead_decoder_gives_an_empty_200(bench, connector, script):
    _, decode, _ = start_pd(bench, connector, script)
    assert hits(bench.b, 1026) == 0
    assert "simulated" in http(bench.a, 8008, body=CHAT)[1]
    assert hits(bench.b, 1026) > 0
    decode.terminate()
    assert decode.wait(60) == 0
    assert http(bench.a, 8008, body=CHAT) == (200, "")
    assert (http(bench.a, 8008, "/healthcheck")[0], http(bench.a, 8008, "/health")[0]) == (200, 404)


@pytest.mark.parametrize(
    ("mistake", "line"),
    [
        ({"prefill_tp": 4}, "Mooncake transfer failed"),
        ({"prefill_env": {"FLEET_SIM_KV_LINK_DOWN": "all"}}, "Mooncake transfer failed"),
        ({"prefill_env": {"VLLM_HOST_IP": "0.0.0.0"}}, "cannot connect to 0.0.0.0:30100"),
    ],
)
def test_a_failed_pull_is_logged_and_counted_and_gives_nonsense(bench, mistake, line):
    _, decode, _ = start_pd(bench, **mistake)
    status, text = http(bench.a, 8008, body=CHAT)
    assert status == 200 and "nonsense" in text
    assert hits(bench.b, 1026) > 0
    assert line in decode.log and "took" not in decode.log.partition(standins.READY)[2]


def test_a_nixl_decoder_mistakes_a_restarted_prefiller_that_keeps_its_id(bench):
    prefill, decode, _ = start_pd(bench, "NixlConnector")
    http(bench.a, 8008, body=CHAT)
    assert "NIXL transfer failure" not in decode.log
    prefill.terminate()
    prefill.wait(60)
    bench.start(bench.a, "vllm serve m --port 1025 -tp 2", *kv("kv_producer", "NixlConnector")).ready()
    http(bench.a, 8008, body=CHAT)
    assert "NIXL transfer failure" in decode.log


def test_the_wrong_proxy_moves_no_kv(bench):
    start_pd(bench, LAYERWISE, "server")
    assert http(bench.a, 8008, body=CHAT)[0] == 500
    assert hits(bench.b, 1026) == 0


def test_mistakes_that_stop_the_start(bench):
    store = {"kv_connector": "AscendStoreConnector", "kv_role": "kv_both"}
    (bench.folder / "pool.json").write_text(json.dumps({"master_server_address": f"{bench.b}:50088"}))
    layerwise = bench.script(bench.a, "load_balance_proxy_layerwise_server_example.py")
    meta = {"meta_service_url": f"tcp://{bench.b}:5007"}
    cases = [
        ("conflicting tensor parallel size", ["vllm serve m -tp 4", *kv("kv_producer")], {}),
        ("greater than or equal to the decode_tp_size", ["vllm serve m -tp 2", *kv("kv_producer", decode_tp=4)], {}),
        ("Unsupported connector type", ["vllm serve m", *kv("kv_producer", "Mooncake")], {}),
        ("needs 2 chips and can see 1", ["vllm serve m -tp 2"], {"ASCEND_RT_VISIBLE_DEVICES": "3,16"}),
        ("Timed out waiting for engines", ["vllm serve m -dp 2"], {"FLEET_SIM_PRETEND_LOAD_SECONDS": "601"}),
        ("api_server_count", ["vllm serve m --headless --api-server-count 2"], {}),
        ("Cannot assign requested address", [f"vllm serve m --host {bench.b}"], {}),
        ("Unable to find address for: nic9", ["vllm serve m"], {"GLOO_SOCKET_IFNAME": "nic9"}),
        ("1/2 clients joined", ["vllm serve m -dp 2 -dpl 1"], {"FLEET_SIM_WAIT_SECONDS": "0.1"}),
        ("not a host of this simulation", ["vllm serve m -dp 2 -dpn 1 -dpa 127.0.0.9"], {}),
        (":50088", ["vllm serve m --kv-transfer-config", store], {"MOONCAKE_CONFIG_PATH": f"{bench.folder}/pool.json"}),
        (":5007", ["sglang serve --model-path m --hicache-storage-backend-extra-config", meta], {}),
        ("divisible by number of nodes", ["sglang serve --model-path m --tp-size 3 --nnodes 2"], {}),
        ("Wildcard Address", ["python", layerwise, "--host", "0.0.0.0"], {}),
    ]
    for line, command, env in cases:
        assert line in bench.start(bench.a, *command, **env).failure()


@pytest.mark.parametrize(
    ("follower", "line"), [("-dp 2 -tp 2 -dpr 1", "Configuration mismatch"), ("-dp 3 -dpr 1", "Configuration mismatch")]
)
def test_ranks_must_agree(bench, follower, line):
    head = bench.start(bench.a, f"vllm serve m -dp 2 -dpl 1 -dpa {bench.a}")
    other = bench.start(bench.b, f"vllm serve m --headless -dpl 1 -dpa {bench.a} {follower}")
    assert line in head.failure()
    assert "closed by peer" in other.failure()


def test_a_head_waits_for_its_follower_and_fails_without_it(bench):
    shared = f"vllm serve m -tp 4 --nnodes 2 --master-addr {bench.a} --master-port 29501"
    head = bench.start(bench.a, shared)
    wait_for(lambda: "Initializing a V1" in head.log, "the head to wait")
    with pytest.raises(OSError, match="refused"):
        http(bench.a, 8000, "/health")
    follower = bench.start(bench.b, shared + " --node-rank 1 --headless").ready()
    assert "shards" in head.ready().log and "shards" not in follower.log
    assert http(bench.a, 8000, body=CHAT)[0] == 200
    follower.terminate()
    follower.wait(60)
    assert http(bench.a, 8000, "/health")[0] == 503


def test_the_engine_core_is_renamed_holds_its_chips_and_outlives_a_killed_parent(bench):
    server = bench.start(bench.a, "vllm serve m -tp 2", ASCEND_RT_VISIBLE_DEVICES="2,3", MARK="x").ready()
    core = core_of(server)
    wait_for(lambda: b"MARK" not in Path(f"/proc/{core}/environ").read_bytes(), "a blank environment")
    assert Path(f"/proc/{core}/cmdline").read_bytes().rstrip(b"\0") == b"VLLM::EngineCore"
    server.kill()
    server.wait()
    listings = [bench.start(address, "npu-smi info") for address in (bench.a, bench.b)]
    assert [listing.wait(60) for listing in listings] == [0, 0]
    assert re.findall(rf"\| (\d) +(\d) +\| {core} +\| VLLMEngineCor", listings[0].log) == [("1", "0"), ("1", "1")]
    assert "VLLM" not in listings[1].log
    assert "Free memory on device" in bench.start(bench.a, "vllm serve m", ASCEND_RT_VISIBLE_DEVICES="3").failure()


def test_two_vllms_share_a_port_and_one_whose_core_dies_exits_0(bench):
    first, second = (bench.start(bench.a, "vllm serve m", ASCEND_RT_VISIBLE_DEVICES=chip).ready() for chip in "01")
    os.kill(core_of(first), signal.SIGKILL)
    assert first.wait(60) == 0 and "died unexpectedly" in first.log
    second.terminate()
    assert second.wait(60) == 0 and not alive(core_of(second))


def test_an_sglang_follower_answers_200_serves_nothing_and_leaves_only_with_rank_0(bench):
    shared = f"sglang serve --model-path m --tp-size 32 --nnodes 2 --dist-init-addr {bench.a}:5000 --node-rank"
    head, follower = bench.start(bench.a, shared, "0"), bench.start(bench.b, shared, "1")
    head.ready(), follower.ready()
    assert (http(bench.b, 30000, "/health")[0], http(bench.b, 30000, body=CHAT)[0]) == (200, 404)
    follower.terminate()
    wait_for(lambda: "SIGTERM received" in follower.log, "the follower to log TERM")
    assert "simulated" in http(bench.a, 30000, body=CHAT)[1]
    head.terminate()
    assert follower.wait(60) == 0


def test_sglang_decode_needs_the_right_bootstrap_port(bench):
    bench.start(bench.a, "sglang serve --model-path m --disaggregation-mode prefill")
    bench.start(bench.b, "sglang serve --model-path m --disaggregation-mode decode")
    for port, bootstrap, status in [(8001, 8998, 200), (8002, 8999, 500)]:
        line = f"python -m sglang_router.launch_router --pd-disaggregation --port {port} --prometheus-port 2{port} "
        bench.start(
            bench.a, line + f"--prefill http://{bench.a}:30000 {bootstrap} --decode http://{bench.b}:30000"
        ).ready()
        assert http(bench.a, port, body=CHAT)[0] == status


def test_the_knobs(bench):
    env = {"FLEET_SIM_FAIL": "once", "FLEET_SIM_FAIL_LINE": "KeyError: 'x'", "FLEET_SIM_DUMP": f"{bench.folder}/dump"}
    assert bench.start(bench.a, "vllm serve m --x", "a b", **env).failure() == "KeyError: 'x'"
    server = bench.start(bench.a, "vllm serve m --x", "a b", **env, FLEET_SIM_IGNORE_TERM="once", FLEET_SIM_STRAY="1")
    stray = int(re.search(r"stray pid=(\d+)", server.ready().log)[1])
    try:
        os.kill(stray, signal.SIGTERM)
        server.terminate()
        wait_for(lambda: "SIGTERM ignored" in server.log, "the first TERM to be lost")
        server.terminate()
        assert server.wait(60) == 0
        assert alive(stray) and os.getsid(stray) != server.pid
    finally:
        os.kill(stray, signal.SIGKILL)
    starts = [json.loads(line) for line in (bench.folder / "dump").read_text().splitlines()]
    assert [start["argv"] for start in starts] == [["vllm", "serve", "m", "--x", "a b"]] * 2
