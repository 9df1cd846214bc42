"""bench, compare, top and profile on real vLLM, with prefill and decode behind vllm-ascend's proxy."""

import gzip
import json
import shlex

import pytest

import fleet
from fleet.measure import answers
from tests.measure.test_bench import when_measuring
from tests.real.support import REAL, START_SECONDS
from tests.real.test_fleet import cpu_pd, down_leaves_nothing

pytestmark = [pytest.mark.real, pytest.mark.timeout(4 * START_SECONDS)]

WORK = {"input_len": 150, "output_len": 12, "concurrency": 4, "seconds": 4}
PERTURB = """
import shutil, sys, torch
from safetensors.torch import load_file, save_file
shutil.copytree(sys.argv[1], sys.argv[2])
weights = load_file(sys.argv[1] + "/model.safetensors")
torch.manual_seed(0)
for name, tensor in weights.items():
    if ".layers.10.mlp." in name:
        weights[name] = tensor * (1 + 0.1 * torch.randn_like(tensor))
save_file(weights, sys.argv[2] + "/model.safetensors", {"format": "pt"})
"""


def test_it_measures_compares_profiles_and_notices_a_dead_decoder(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(answers, "PROMPTS", answers.PROMPTS[:3])  # all twelve take over a minute on a CPU
    inventory = cpu_pd(lab, {"p": ["prefill", "proxy"], "d": ["decode"]}, profiling=True)
    with fleet.load(inventory) as deployment, fleet.load(inventory) as observer:
        deployment.up()
        seen = []
        first = deployment.bench(**WORK, on_event=when_measuring(lambda: seen.extend(next(observer.top(seconds=4)))))
        assert first.valid and not first.simulated and not any("canary" in text for text in first.warnings)
        assert first.best.input_tokens == pytest.approx(150, rel=0.05) and first.best.bottleneck
        assert [rank.rank for rank in seen if rank.tokens_per_s] == ["prefill", "decode"] and seen[1].tpot_ms

        second = deployment.bench(**WORK)
        alike = fleet.compare(first.run, second.run)
        assert alike.answers_moved is False and not alike.settings, alike

        def answer(seed):
            return "".join(deployment.ask("Tell a story.", max_tokens=10, temperature=1.5, seed=seed))

        assert answer(1) == answer(1) != answer(2)

        traces = deployment.profile("decode", seconds=1, output=tmp_path / "traces")
        events = [
            json.loads(gzip.decompress(file.read_bytes()))["traceEvents"] for file in traces if file.suffix == ".gz"
        ]
        assert any(event.get("name", "").startswith("aten::") for trace in events for event in trace)

    for host in lab.hosts.values():
        host.run(shlex.join([str(REAL / "venv/bin/python"), "-c", PERTURB, str(REAL / "model"), "/srv/perturbed"]))
    with fleet.load(inventory, set=["model.path=/srv/perturbed"]) as deployment:
        deployment.up()
        (core,) = lab.hosts["d"].processes("VLLM::EngineCore")
        killed = deployment.bench(
            **{**WORK, "seconds": 600}, on_event=when_measuring(lambda: lab.hosts["d"].kill(core.pid))
        )
    assert "requests failed" in killed.problems[0] and killed.best is None
    moved = fleet.compare(first.run, killed.run)  # its answers were recorded before the load
    assert moved.answers_moved and "/srv/perturbed" in moved.settings["decode command"][1], moved
    down_leaves_nothing(lab)
