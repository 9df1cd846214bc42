"""vllm-ascend's own Python judges fleet's plan, its proof and its stand-ins: the guide's release and the newest."""

import ast
import json
import re
import subprocess
from itertools import product
from pathlib import Path

import pytest

import fleet
from fleet.checks import check_offline
from fleet.checks.engine_process import EngineProcess
from fleet.inventory import load_inventory
from fleet.lifecycle.proof.witness import PATTERNS, success_pattern
from fleet.plan import make_plan
from fleet.sim.standins import host as standin_host
from fleet.sim.standins import kv as standin_kv
from fleet.sim.standins import life
from tests.lab.furnished import INVENTORIES, furnish_host
from tests.plan.build import on, plan
from tests.real import support
from tests.real.support import LONG_QUESTION, REAL, START_SECONDS, answer
from tests.real.test_fleet import down_leaves_nothing

pytestmark = [pytest.mark.real, pytest.mark.timeout(2 * START_SECONDS)]
HELPERS = Path(__file__).with_name("upstream")
GUIDE, NEWEST = "0.14.0rc1", "0.35.0rc1"
V1, HYBRID, LAYERWISE = "MooncakeConnectorV1", "MooncakeHybridConnector", "MooncakeLayerwiseConnector"
MOVED = "KV cache moved from prefill to decode"


def source_of(release):
    support.installed("upstream", "upstream")
    return REAL / "upstream" / release


@pytest.fixture(params=[GUIDE, NEWEST])
def release(request):
    return source_of(request.param)


def workers_of(process):
    """The workers that vLLM starts for a command line, read from its flags alone."""
    launch = EngineProcess(process)
    tps, dps, pps = (launch.count(f"{kind}-parallel-size") or 1 for kind in ("tensor", "data", "pipeline"))
    everyone = list(product(range(dps), range(pps), range(tps)))
    if nodes := launch.count("nnodes"):
        count = len(everyone) // nodes
        first = count * launch.count("node-rank")
    else:
        external = "data-parallel-rank" in launch.flags
        count = pps * tps * (1 if external else launch.count("data-parallel-size-local") or dps)
        first = pps * tps * (launch.count("data-parallel-rank") + launch.count("data-parallel-start-rank"))
    sizes = {"kv": launch.mooncake, "tp": tps, "dp": dps, "pp": pps}
    return [
        {**sizes, "number": number, "dp_rank": dp, "pp_rank": pp, "tp_rank": tp}
        for number, (dp, pp, tp) in list(enumerate(everyone))[first : first + count]
    ]


def upstream_verdicts(release, processes):
    """For each process, its workers' ports, or why upstream refuses them."""
    workers = [workers_of(process) for process in processes]
    command = [REAL / "venv/bin/python", HELPERS / "workers.py", release]
    flat = json.dumps([worker for group in workers for worker in group])
    done = subprocess.run(command, input=flat, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = iter(json.loads(done.stdout.splitlines()[-1]))
    return [[next(results) for _ in group] for group in workers]


def standin_ports(process, monkeypatch):
    """The KV ports that the stand-in would listen on. Raises ValueError where it would refuse to start."""

    def refuse(line):
        raise ValueError(line)

    ports, workers = [], workers_of(process)
    monkeypatch.setattr(life, "fail", refuse)
    monkeypatch.setattr(standin_host, "answer", lambda address, port, reply: ports.append(port))
    sizes = {f"{key}_size": workers[0][key] for key in ("tp", "dp", "pp")}
    standin_kv.Connector(workers[0]["kv"], sizes, range(workers[0]["number"], workers[-1]["number"] + 1))
    return [port for port in ports if port]


def engines(made):
    return [process for process in made.processes if process.engine == "vllm" and EngineProcess(process).mooncake]


def test_the_kv_ports_are_those_that_upstream_computes(release, monkeypatch):
    plans = [make_plan(load_inventory(path)) for path in sorted(INVENTORIES.glob("*.yaml"))]
    for connector in (V1, LAYERWISE) if release.name == GUIDE else (V1, LAYERWISE, HYBRID):
        shapes = [(on(0, 1, tp=32), on(2, tp=4, instances=3))]
        for mode in ("internal", "external", "hybrid"):
            shapes.append((on(0, 1, tp=8, dp=4, dp_mode=mode), on(2, 3, tp=2, dp=16, dp_mode=mode)))
        if connector != LAYERWISE:
            shapes.append((on(0, 1, tp=4, pp=2, dp=4), on(2, tp=4)))
        plans += [plan({"prefill": p, "decode": d}, 4, kv={"connector": connector}) for p, d in shapes]
    processes = [process for made in plans for process in engines(made)]
    if release.name == GUIDE:
        processes = [process for process in processes if EngineProcess(process).mooncake["kv_connector"] != HYBRID]
    assert len(processes) > 80
    for process, ports in zip(processes, upstream_verdicts(release, processes), strict=True):
        assert ports == sorted(port for port, use in process.ports.items() if use == "kv"), process.argv
        listens = (process.kind == "decode") == (EngineProcess(process).mooncake["kv_connector"] == LAYERWISE)
        assert standin_ports(process, monkeypatch) == (ports if listens else [])


def sized(**sides):
    return {"kv": {"extra": sides}}


MISTAKES = {
    "prefill's tp is below decode's": (on(0, tp=2), on(1, tp=4)),
    "decode has pp": (on(0, tp=4), on(1, tp=4, pp=2)),
    "another tp is stated": (on(0, tp=8, **sized(prefill={"tp_size": 4})), on(1, tp=4)),
    "another dp is stated": (on(0, tp=4), on(1, tp=4, dp=2, **sized(decode={"dp_size": 4}))),
    "a size is missing": (on(0, tp=4, **sized(decode={"dp_size": None})), on(1, tp=4)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_what_upstream_refuses_the_check_and_the_stand_in_refuse(release, monkeypatch, mistake):
    made = plan(dict(zip(("prefill", "decode"), MISTAKES[mistake], strict=True)), 2)
    refused = [isinstance(ports[0], str) for ports in upstream_verdicts(release, made.processes)]
    assert any(refused)
    assert [finding for finding in check_offline(made) if finding.level == "error" and finding.code.startswith("kv")]
    for process, by_upstream in zip(made.processes, refused, strict=True):
        if by_upstream:
            with pytest.raises(ValueError):
                standin_ports(process, monkeypatch)
        else:
            standin_ports(process, monkeypatch)


def logged_by(path):
    """Each level and message that a file logs, with its values left as %s."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("logger.") and node.args:
            parts = node.args[0].values if isinstance(node.args[0], ast.JoinedStr) else node.args[:1]
            yield node.func.attr, "".join(part.value if isinstance(part, ast.Constant) else "%s" for part in parts)


def test_the_proof_knows_what_each_connector_logs(release):
    files = sorted((release / "vllm_ascend/distributed/kv_transfer/kv_p2p").glob("mooncake*connector.py"))
    assert len(files) >= 2
    for path in files:
        messages = list(logged_by(path))
        filled = [text.replace("%d", "1") for level, text in messages if level == "info"]
        assert any(re.search(success_pattern("%s"), text) for text in filled), path
        for level, text in messages:
            if level in ("error", "exception") and re.search(r"(?i)transfer.* fail|fail.* transfer", text):
                assert re.search(PATTERNS["failed"], text), text
            elif level in ("info", "debug"):
                assert not re.search(PATTERNS["failed"], text), text


@pytest.mark.parametrize(("version", "encoder"), [(GUIDE, False), (NEWEST, False), (NEWEST, True)])
@pytest.mark.parametrize("connector", [V1, LAYERWISE])
def test_upstreams_proxies_take_the_flags_and_work_with_the_stand_ins(lab, version, connector, encoder):
    release = source_of(version)
    furnish_host(lab.add("h1", share=support.folders()))
    here = {"hosts": ["h1"]}
    proxy = {**here, "python": str(REAL / "venv/bin/python"), "env": {"FLEET_PROXY_DIR": str(release)}}
    roles = {"prefill": {**here, "instances": 2}, "decode": {**here, "dp": 2}, "proxy": proxy}
    if encoder:
        roles["encode"] = here
    keys = {"hardware": "ascend-a3", "model": "/weights/model", "kv": {"connector": connector}}
    said = lab.fleet("up", lab.inventory("pd", roles=roles, **keys), timeout=START_SECONDS).stdout
    assert MOVED in said and "[simulated] No model ran" in said
    assert "simulated" not in lab.fleet("logs", "proxy", "--grep", "This .* is").stdout
    lab.fleet("down")


def test_real_vllm_with_upstreams_connector_answers_nonsense_and_fleet_says_so(lab):
    release = source_of(GUIDE)
    hosts = {"p": ["prefill", "proxy"], "d0": ["decode"], "d1": ["decode"]}
    lab.add_all(list(hosts), share=[*support.folders(), HELPERS])
    inventory = lab.inventory(
        "mooncake",
        extends=str(INVENTORIES / "cpu-pd.yaml"),
        hosts={name: {"roles": roles} for name, roles in hosts.items()},
        python=str(REAL / "venv/bin/python"),
        model={"path": str(REAL / "model")},
        kv={"connector": V1, "options": {"kv_connector_module_path": "mooncake_on_cpu"}},
        env={"PYTHONPATH": str(HELPERS), "UPSTREAM_RELEASE": str(release)},
        roles={"proxy": {"env": {"FLEET_PROXY_DIR": str(release)}}},
    )
    assert MOVED in lab.fleet("up", inventory, timeout=START_SECONDS).stdout
    endpoint = f"http://{lab.hosts['p'].address}:8000"
    assert "Paris" in answer(endpoint, LONG_QUESTION)

    # The proxy always picks d0 when it is idle, so only fleet's own request meets this fault.
    lab.hosts["d1"].write("/tmp/npu-link-down", "")
    assert "Paris" in answer(endpoint, LONG_QUESTION)
    said = lab.fleet("up", inventory, expect=1).stderr
    assert "to decode.1.0 on d1 failed" in said and "Mooncake transfer failed" in said
    lab.hosts["d1"].run("rm /tmp/npu-link-down")

    lab.hosts["d0"].write("/tmp/npu-link-down", "")
    assert "Rome" not in answer(endpoint, LONG_QUESTION.replace("France", "Italy"))
    with fleet.find() as deployment:
        assert "Mooncake transfer failed" in deployment.status(probe=True).probe
    lab.hosts["d0"].run("rm /tmp/npu-link-down")

    # Nothing here adds vllm-ascend's own suffix to the engine id, as in its release 0.11.
    assert MOVED in lab.fleet("restart", "prefill", timeout=START_SECONDS).stdout
    assert "Rome" in answer(endpoint, LONG_QUESTION.replace("France", "Italy"))
    down_leaves_nothing(lab)
