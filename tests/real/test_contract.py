"""What fleet relies on in vLLM and the upstream proxy. Each test runs on the real programs and on the stand-ins."""

import json
import re
import shlex
import signal
import time

import pytest

from fleet.inventory import load_inventory
from fleet.plan import make_plan
from tests.lab import Lab, require, wait_for
from tests.lab.furnished import INVENTORIES, furnish_host
from tests.real import support
from tests.real.support import LONG_QUESTION, START_SECONDS, answer, chat, http, metric

pytestmark = pytest.mark.timeout(2 * START_SECONDS)
PORTS = {"prefill": 8100, "decode": 8200, "proxy": 8000, "twin": 8100}
ENV = """VLLM_CPU_KVCACHE_SPACE=1 VLLM_CPU_OMP_THREADS_BIND=nobind OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=eth0
VLLM_NO_USAGE_STATS=1 HF_HUB_OFFLINE=1 UCX_TLS=tcp FLEET_SIM_LOAD_SECONDS=0.3 MARK=kept"""


class Programs:
    """Starts the servers by hand on one lab host: fleet takes no part."""

    def __init__(self, lab, real):
        if real:
            self.host = lab.add(share=support.folders())
            self.bin, self.model, self.examples = support.REAL / "venv/bin", support.REAL / "model", support.PROXIES
        else:
            self.host = furnish_host(lab.add(), "cpu")
            self.bin, self.model, self.examples = (
                "/usr/local/bin",
                "/weights/model",
                "/vllm-workspace/vllm-ascend/examples",
            )
        self.shells = {}

    def url(self, name):
        return f"http://{self.host.address}:{PORTS[name]}"

    def command(self, name):
        address, number = self.host.address, list(PORTS).index(name)
        if name == "proxy":
            return (
                f"{self.bin}/python {self.examples}/disaggregated_prefill_v1/load_balance_proxy_server_example.py "
                f"--host {address} --port 8000 --prefiller-hosts {address} --prefiller-ports 8100 "
                f"--decoder-hosts {address} --decoder-ports 8200"
            )
        role = "kv_consumer" if name == "decode" else "kv_producer"
        kv = {"kv_connector": "NixlConnector", "kv_buffer_device": "cpu", "kv_role": role, "engine_id": name}
        return (
            f"VLLM_HOST_IP={address} VLLM_NIXL_SIDE_CHANNEL_HOST={address} VLLM_NIXL_SIDE_CHANNEL_PORT={5600 + number} "
            + "SPT_NOENV=1 " * (name == "decode")
            + f"{self.bin}/vllm serve {self.model} --host {address} --port {PORTS[name]} --served-model-name smol "
            "--dtype float32 --max-model-len 1024 --enforce-eager --no-enable-prefix-caching "
            f"--kv-transfer-config {shlex.quote(json.dumps(kv))}"
        )

    def start(self, name):
        if name not in self.shells or not self.host.alive(self.shells[name]):
            self.host.run(f"rm -f /tmp/{name}.exit; : >/tmp/{name}.log")
            script = (
                f"export {' '.join(ENV.split())}; {self.command(name)} &>/tmp/{name}.log; echo $? >/tmp/{name}.exit"
            )
            self.shells[name] = self.host.spawn(script)

    def ready(self, *names):
        for name in names:
            self.start(name)
        for name in names:
            wait_for(lambda name=name: self._started(name), f"{name} to start", START_SECONDS)
            url = self.url(name) + ("/healthcheck" if name == "proxy" else "/health")
            wait_for(lambda url=url: http(url)[0] == 200)

    def _started(self, name):
        assert self.host.alive(self.shells[name]), self.log(name)
        return "Application startup complete." in self.log(name)

    def log(self, name):
        return self.host.read(f"/tmp/{name}.log")

    def family(self, name):
        """The server, then its descendants."""
        found, everyone = [], self.host.processes()
        parents = [self.shells[name]]
        for parent in parents:
            children = [process for process in everyone if process.parent == parent]
            found += children
            parents += [child.pid for child in children]
        return found

    def core(self, name):
        (core,) = [process.pid for process in self.family(name) if process.name.startswith("VLLM::EngineCor")]
        return core

    def exit_status(self, name):
        wait_for(lambda: not self.host.alive(self.shells[name]), f"{name} to exit", 120)
        return int(self.host.read(f"/tmp/{name}.exit"))


@pytest.fixture(scope="module", params=["stand-in", pytest.param("real", marks=pytest.mark.real)])
def programs(request):
    require()
    with Lab() as lab:
        yield Programs(lab, real=request.param == "real")


def test_the_proxy_moves_kv_and_the_decoder_counts_it(programs):
    programs.ready("prefill", "decode", "proxy")
    proxy, decode = programs.url("proxy"), programs.url("decode")
    health = json.loads(http(f"{proxy}/healthcheck")[1])
    assert (health["status"], health["prefill_instances"], health["decode_instances"]) == ("ok", 1, 1)
    assert http(f"{proxy}/health")[0] == 404
    before = sum(metric(decode, "vllm:external_prefix_cache_hits_total"))
    assert answer(decode, LONG_QUESTION)
    assert sum(metric(decode, "vllm:external_prefix_cache_hits_total")) == before
    assert answer(proxy, LONG_QUESTION)
    wait_for(lambda: sum(metric(decode, "vllm:external_prefix_cache_hits_total")) > before, "the counter to rise")


def test_the_http_interface(programs):
    programs.ready("decode")
    server = programs.url("decode")
    assert http(f"{server}/health") == (200, "")
    assert [model["id"] for model in json.loads(http(f"{server}/v1/models")[1])["data"]] == ["smol"]
    status, text = chat(server, model="other")
    assert status == 404 and "does not exist" in text
    *events, last = [line.removeprefix("data: ") for line in chat(server, stream=True)[1].splitlines() if line]
    assert last == "[DONE]"
    assert "".join(json.loads(event)["choices"][0]["delta"].get("content") or "" for event in events) == answer(server)


def test_the_log_has_the_milestones_that_fleet_shows_in_order(programs):
    programs.ready("decode")
    process = make_plan(load_inventory(INVENTORIES / "cpu-pd.yaml")).processes[0]
    matches = {milestone: re.search(milestone.pattern, programs.log("decode")) for milestone in process.milestones}
    seen = [match.start() for match in matches.values() if match]
    assert len(seen) >= 5 and seen == sorted(seen), matches
    assert any(match and match.groupdict().get("percent") for match in matches.values())


def test_the_engine_core_keeps_its_environment_only_with_spt_noenv(programs):
    programs.ready("prefill", "decode")
    kept = {
        name: "MARK=kept" in programs.host.read(f"/proc/{programs.core(name)}/environ")
        for name in ("prefill", "decode")
    }
    assert kept == {"prefill": False, "decode": True}


def test_a_second_server_shares_the_port_and_term_leaves_nothing(programs):
    programs.ready("prefill", "twin")
    wait_for(lambda: programs.host.out("ss -Hltn sport = :8100").count("LISTEN") == 2, "two listeners")
    family = programs.family("twin")
    programs.host.kill(family[0].pid, sig=signal.SIGTERM)
    assert programs.exit_status("twin") == 0
    wait_for(lambda: not any(programs.host.alive(process.pid) for process in family), "its children to end")


def test_a_killed_core_makes_the_server_exit_0_and_the_proxy_answer_200_with_nothing(programs):
    programs.ready("prefill", "decode", "proxy")
    programs.host.kill(programs.core("decode"))
    assert programs.exit_status("decode") == 0
    assert "died unexpectedly" in programs.log("decode")
    assert http(programs.url("proxy") + "/healthcheck")[0] == 200
    assert chat(programs.url("proxy")) == (200, "")


def test_a_killed_server_orphans_its_core(programs):
    programs.ready("prefill")
    family, core = programs.family("prefill"), programs.core("prefill")
    programs.host.kill(family[0].pid)
    assert programs.exit_status("prefill") == 137
    time.sleep(1)  # only time can show that something does not happen
    assert programs.host.alive(core)
    programs.host.kill(*(process.pid for process in family))
