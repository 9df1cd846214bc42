"""A bad workload gets one message, before any host is asked."""

import pytest

import fleet
from fleet.inventory import load_inventory, parse_inventory, to_data, to_yaml
from fleet.measure.workload import choose, samples_of
from tests.measure.support import PD
from tests.sim.test_shapes import written

NAMED = (
    "workloads: {chat: {input_len: 3500, concurrency: [4, 16], slo: {ttft: 2s, tpot: 50ms}}, own: {dataset: d.jsonl}}"
)


def test_flags_are_laid_over_a_named_workload_which_survives_being_stored(tmp_path):
    inventory = load_inventory(written(tmp_path, PD + NAMED))
    assert parse_inventory(to_yaml(to_data(inventory)), "stored") == inventory
    assert inventory.workloads["own"].dataset == str(tmp_path / "d.jsonl")
    found = choose(inventory.workloads, "chat", {"slo": "tpot=20ms", "concurrency": "1, 2", "rate": None})
    assert (found.input_len, found.concurrency, found.slo.ttft, found.slo.tpot) == (3500, (1, 2), "2s", "20ms")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"slo": "tpot=50"}, "--slo tpot: '50' is not a time with its unit"),
        ({"slo": "tpto=50ms"}, "Did you mean 'tpot'"),
        ({"slo": "2s"}, "does not give each key one value"),
        ({"slo": "ttft=1s,ttft=2s"}, "does not give each key one value"),
        ({"slo": "ttft=2s，tpot=50ms"}, "--slo ttft"),
        ({"slo": "attainment=0.9"}, "needs ttft, tpot or both"),
        ({"slo": "ttft=2s,attainment=99"}, "--slo attainment: must be less"),
        ({"concurrency": "4,x"}, "--concurrency: must be a whole number, not 'x'"),
        ({"concurrency": 10**6}, "8192"),
        ({"rate": "nan"}, "--rate"),
        ({"prefix": 90}, "--prefix"),
        ({"seconds": "0"}, "--seconds"),
        ({"input_length": 5}, "unknown key"),
        ({"dataset": "absent.jsonl"}, "no such file"),
        ({"dataset": "x", "input_len": 100}, "--input-len: does not apply to a data set"),
        ({"workload": "caht"}, "Did you mean 'chat'"),
        ({"report": "absent/r.html"}, "cannot be written"),
    ],
)
def test_a_bad_flag(tmp_path, keys, message):
    with fleet.load(written(tmp_path, PD + NAMED)) as deployment, pytest.raises(fleet.BadInput) as raised:
        deployment.bench(**keys)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ('{"prompt": "a"}\n{"prompt": "b"', ":2: not valid JSON"),
        ('[{"prompt": "a"}]', ":1: has neither"),
        ('{"prompt": [1, 2]}', ":1: has neither"),
        ('{"messages": [{"role": "user"}]}', ":1: has neither"),
        ('{"prompt": "a", "output_len": 9.5}', ":1: output_len"),
    ],
)
def test_a_bad_data_set(tmp_path, text, message):
    (tmp_path / "d.jsonl").write_text(text)
    with pytest.raises(fleet.BadInput, match=message):
        samples_of(choose({}, None, {"dataset": tmp_path / "d.jsonl"}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_data_set_as_people_save_it(tmp_path, encoding):
    text = '{"prompt": "你好\u2028世界", "output_tokens": 9.0}\r\n\r\n'
    (tmp_path / "d.jsonl").write_bytes(text.encode(encoding))
    assert samples_of(choose({}, None, {"dataset": tmp_path / "d.jsonl"})) == [
        {"prompt": "你好\u2028世界", "output_len": 9}
    ]


RECIPE = """
model: org/m
npu_per_node: 16
deployment:
  - server_cmd: vllm serve org/m --tensor-parallel-size 2
benchmarks:
  warm: {case_type: performance, dataset_path: x/GSM8K-in128k-bs4-prefix90-ds, max_out_len: 1,
    batch_size: 1, request_rate: 0}
  perf: {case_type: performance, dataset_path: x/GSM8K_prefix0_in3500_bs9, max_out_len: 1500,
    batch_size: 80, request_rate: 0.5}
  images: {case_type: performance, dataset_path: x/textvqa-perf-1080p, max_out_len: 5}
  absurd: {case_type: performance, dataset_path: x/a-in3500, max_out_len: many}
  acc: {case_type: accuracy, dataset_path: x/gsm8k}
"""


def test_import_carries_a_recipes_benchmarks_and_reports_each(tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    notes = fleet.import_files([tmp_path / "recipe.yaml"], tmp_path / "out.yaml").notes
    assert to_data(load_inventory(tmp_path / "out.yaml"))["workloads"] == {
        "warm": {"input_len": 131072, "output_len": 1, "prefix": 0.9, "concurrency": [1]},
        "perf": {"input_len": 3500, "output_len": 1500, "concurrency": [80], "rate": [0.5]},
    }
    kinds = {note.subject.removeprefix("benchmarks."): note.kind for note in notes if "benchmarks" in note.subject}
    assert kinds == {"warm": "changed", "perf": "changed", "images": "left", "absurd": "left", "acc": "left"}
