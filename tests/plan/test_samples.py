"""The shipped inventories, and the verbs that hand them out: init, render and schema."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from fleet.assets import shipped
from fleet.inventory import Inventory, json_schema, load_inventory, parse_inventory, schema, to_data, to_yaml
from fleet.inventory.fields import Section
from fleet.plan import make_plan, render_script

SAMPLES = sorted(shipped("inventories").glob("*.yaml"))
DOCS = Path(__file__).parents[2] / "docs"


def fleet(folder, *words):
    return subprocess.run([sys.executable, "-m", "fleet", *words], cwd=folder, capture_output=True, text=True)


def examples():
    text = (DOCS / "topologies.md").read_text() + (DOCS / "inventory.md").read_text()
    return {name: block for block, name in re.findall(r"```yaml\n(# ([\w-]+)\.yaml\n.*?)```", text, re.DOTALL)}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_sample_stands_alone_round_trips_and_fits_the_schema(sample):
    inventory = parse_inventory(sample.read_text(), sample.name)
    assert make_plan(parse_inventory(to_yaml(to_data(inventory)), "stored")) == make_plan(inventory)
    assert make_plan(inventory).endpoint
    jsonschema.Draft202012Validator(json_schema()).validate(yaml.safe_load(sample.read_text()))


def test_the_schema_takes_short_forms_and_refuses_typos():
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(validator.schema)
    short = {
        "extends": "a.yaml",
        "x-a": 1,
        "nic": "eth0",
        "devices": "0-3",
        "verify": False,
        "kv": {"pool": "memcache"},
    }
    validator.validate({**short, "roles": {"a": None, "b": {"after": "a", "image": None}}, "env": {"A": None, "B": 1}})
    for wrong in ({"hardwar": "cpu"}, {"roles": {"serve": {"tp": 0}}}, {"hooks": {"before_x": "a"}}):
        assert not validator.is_valid(wrong)


def test_every_script_is_shellcheck_clean(tmp_path):
    inventories = [*map(load_inventory, SAMPLES), *(parse_inventory(text, name) for name, text in examples().items())]
    awkward = [
        "api_key_env=K",
        "source=~/e.sh",
        "workdir=/w",
        "python=/v/python",
        "env.X=$A:$B",
        "args.x=it's $(x) “y”",
    ]
    inventories += [load_inventory(SAMPLES[0], [*awkward, "engine=sglang", "hosts.a3-0.address=name"])]
    for plan in map(make_plan, inventories):
        for process in {process.engine: process for process in plan.processes}.values():
            (tmp_path / f"{plan.name}-{process.id}.sh").write_text(render_script(plan, process))
    shellcheck = Path(sys.executable).with_name("shellcheck")
    done = subprocess.run([shellcheck, *tmp_path.glob("*.sh")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_manual_names_every_key():
    manual = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (DOCS / "inventory.md").read_text()))))
    sections = [value for value in vars(schema).values() if isinstance(value, type) and issubclass(value, Section)]
    assert Inventory in sections
    assert {key for section in sections for key in section.model_fields} - manual == set()


def test_init_lists_copies_and_never_overwrites(tmp_path):
    assert re.search(r"^va16 +Qwen2", fleet(tmp_path, "init").stdout, re.MULTILINE)
    assert fleet(tmp_path, "init", "a3-2node").returncode == 0
    assert load_inventory(tmp_path / "a3-2node.yaml").name == "kimi-pd"
    (tmp_path / "a3-2node.yaml").write_text("mine")
    assert fleet(tmp_path, "init", "a3-2node").returncode == 2
    assert (tmp_path / "a3-2node.yaml").read_text() == "mine"


def test_render_gives_json_and_scripts_and_refuses_bad_input_with_the_line(tmp_path):
    sample = shipped("inventories") / "a3-2node.yaml"
    done = fleet(tmp_path, "render", sample, "--json", "-o", "out", "--set", "roles.decode.port=2000")
    prefill, _, proxy = json.loads(done.stdout)["processes"]
    assert (prefill["role"], prefill["host"], prefill["env"]["ASCEND_BUFFER_POOL"]) == ("prefill", "a3-0", "4:8")
    assert proxy["argv"][-2:] == ["--decoder-ports", "2000"]
    assert "--port 2000" in (tmp_path / "out/decode.0.0.sh").read_text()
    refused = fleet(tmp_path, "render", sample, "--set", "roles.decode.tp=8")
    number = sample.read_text().splitlines().index("  decode:") + 1
    assert refused.returncode == 2
    assert f"a3-2node.yaml:{number}: roles.decode: needs tp 8 x dp 4 = 32 chips" in refused.stderr
