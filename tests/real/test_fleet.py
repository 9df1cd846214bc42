"""fleet runs real vLLM, the upstream proxy and real Ray, over real sshd."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import fleet
from tests.lab import wait_for
from tests.lab.furnished import INVENTORIES
from tests.real import support
from tests.real.support import LONG_QUESTION, PROXIES, REAL, START_SECONDS, answer, metric

pytestmark = [pytest.mark.real, pytest.mark.timeout(2 * START_SECONDS)]


def cpu_pd(lab, hosts, **keys):
    """The shipped inventory, on lab hosts that see the installed programs."""
    lab.add_all(list(hosts), share=support.folders())
    return lab.inventory(
        "cpu-pd",
        extends=str(INVENTORIES / "cpu-pd.yaml"),
        hosts={name: {"roles": roles} for name, roles in hosts.items()},
        python=str(REAL / "venv/bin/python"),
        model={"path": str(REAL / "model")},
        **{"roles": {"proxy": {"env": {"FLEET_PROXY_DIR": str(PROXIES.parent)}}}, **keys},
    )


def serve_only(**role):
    return {"roles": {"prefill": None, "decode": None, "proxy": None, "serve": {"port": 8100, **role}}, "kv": None}


def states(lab):
    report = json.loads(lab.fleet("status", "--json", expect=None).stdout)
    return {process["role"]: process for process in report["processes"]}


def down_leaves_nothing(lab):
    lab.fleet("down")
    for host in lab.hosts.values():
        assert not [p for p in host.workload() if str(REAL) in p.command or p.name.startswith(("VLLM", "ray"))]
        wait_for(lambda host=host: not host.workload(), f"the connection to {host.name} to close")


def test_prefill_and_decode_answer_move_kv_and_recover(lab):
    inventory = cpu_pd(lab, {"p": ["prefill", "proxy"], "d": ["decode"]})
    said = lab.fleet("up", inventory, timeout=START_SECONDS)
    assert "moved from prefill to decode" in said.stdout + said.stderr
    assert "Paris" in lab.fleet("ask", "What is the capital of France?").stdout

    decode = lab.hosts["d"]
    counters = ("vllm:external_prefix_cache_hits_total", "vllm:nixl_bytes_transferred_sum")

    def counts():
        return [sum(metric(f"http://{decode.address}:8200", counter)) for counter in counters]

    hits, moved = counts()
    assert "Paris" in answer(f"http://{lab.hosts['p'].address}:8000", LONG_QUESTION)
    wait_for(lambda: counts()[0] >= hits + 256 and counts()[1] > moved, "the decoder to count the KV that it pulled")
    assert json.loads(lab.fleet("up", inventory, "--json").stdout)["changed"] == 0

    assert "moved from prefill to decode" in lab.fleet("restart", "prefill", timeout=START_SECONDS).stdout

    before = states(lab)
    (core,) = decode.processes("VLLM::EngineCore")
    decode.kill(core.pid, sig=signal.SIGSTOP)
    assert states(lab)["decode"]["state"] == "ready"
    lab.fleet("status", "--probe", expect=1)

    decode.kill(core.pid)
    wait_for(lambda: not decode.alive(before["decode"]["pid"]), "vLLM to notice its dead core", 120)
    after = states(lab)
    assert {role: process["state"] for role, process in after.items()} == {
        "prefill": "ready",
        "decode": "failed",
        "proxy": "ready",
    }
    assert "status 0" in after["decode"]["detail"]
    assert "died unexpectedly" in lab.fleet("logs", "decode").stdout

    lab.fleet("up", inventory, timeout=START_SECONDS)
    assert states(lab)["prefill"]["pid"] == before["prefill"]["pid"]
    assert "Paris" in lab.fleet("ask", "What is the capital of France?").stdout
    down_leaves_nothing(lab)


def test_down_during_start_up_although_vllm_loses_that_term(lab):
    inventory = cpu_pd(lab, {"h": ["serve"]}, **serve_only())
    host = lab.hosts["h"]
    up = lab.start_fleet("up", inventory)

    def engine_is_starting():
        assert up.poll() is None, up.communicate()
        return host.processes("multiprocessing-fork") or host.processes("VLLM::EngineCore")

    wait_for(engine_is_starting, "vLLM to start its engine", START_SECONDS)
    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 130
    assert states(lab)["serve"]["state"] == "starting"
    down_leaves_nothing(lab)


def test_data_parallel_over_two_hosts_with_a_headless_follower(lab):
    inventory = cpu_pd(lab, {"head": ["serve"], "follower": ["serve"]}, **serve_only(dp=2, hosts_per_instance=2))
    with fleet.load(inventory) as deployment:
        endpoint = deployment.up().endpoint
        assert [(p.host, p.port, p.state) for p in deployment.status().processes] == [
            ("head", 8100, "ready"),
            ("follower", None, "ready"),
        ]
        assert any("in headless mode" in line.text for line in deployment.logs("follower"))
    with ThreadPoolExecutor(6) as pool:
        assert all("Paris" in text for text in pool.map(answer, [endpoint] * 6))
    wait_for(lambda: all(tokens := metric(endpoint, "vllm:generation_tokens_total")) and len(tokens) == 2, "both ranks")
    down_leaves_nothing(lab)


WHERE_TASKS_RUN = """
import ray, signal, socket
ray.init()
where = ray.remote(lambda: socket.gethostname())
tasks = [where.options(resources={"node:" + node["NodeManagerAddress"]: 0.01}).remote() for node in ray.nodes()]
print("tasks ran on", *sorted(ray.get(tasks)), flush=True)
signal.pause()
"""


def test_the_ray_example(lab):
    support.installed("ray", "ray")
    example = yaml.safe_load(support.ray_example())
    lab.add_all(list(example["hosts"]), share=support.folders())
    serve = example["roles"].pop("serve")
    for role in example["roles"].values():
        del role["devices"]  # these hosts have no chips
    driver = {"command": ["python", "-c", WHERE_TASKS_RUN], "ready": {"log": "tasks ran on"}, "hosts": ["a3-0"]}
    inventory = lab.inventory(
        "ray",
        hosts={name: {"roles": host["roles"][:1]} for name, host in example["hosts"].items()},
        roles={**example["roles"], "driver": {**driver, "after": serve["after"], "env": serve["env"]}},
        python=str(REAL / "ray/bin/python"),
    )
    lab.fleet("up", inventory, timeout=START_SECONDS)
    assert "tasks ran on a3-0 a3-1" in lab.fleet("logs", "driver").stdout
    assert all(host.processes("raylet") for host in lab.hosts.values())
    down_leaves_nothing(lab)
