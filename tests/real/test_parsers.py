"""Every command line that fleet generates goes through the engine's own argument parser."""

import json
import subprocess
from pathlib import Path

import pytest

from fleet.inventory import inventory_from_data, load_inventory, parse_inventory
from fleet.inventory.schema import SAME_AS
from fleet.plan import make_plan
from fleet.plan.engines import ENGINES
from tests.lab.furnished import INVENTORIES
from tests.real import support

pytestmark = [pytest.mark.real, pytest.mark.timeout(support.START_SECONDS)]
CONNECTORS = ("MooncakeConnectorV1", "MooncakeLayerwiseConnector", "MooncakeHybridConnector", "NixlConnector")
PD = {"prefill": {"hosts": ["h0"], "tp": 8}, "decode": {"hosts": ["h1"], "tp": 4}, "proxy": {"hosts": ["h0"]}}
# Flags that a sample passes through, and that its image has but the release installed here does not.
NEWER = {"a3-epd": ["--mm-encoder-only"]}

each_engine = pytest.mark.parametrize(
    ("engine", "step", "folder"), [("vllm", "vllm_packages", "venv"), ("sglang",) * 3]
)


def shape(roles, **keys):
    hosts = {f"h{n}": {"address": f"198.51.100.{n + 1}"} for n in range(2)}
    data = {"hardware": "ascend-a3", "hosts": hosts, "model": {"path": "/weights/m", "name": "m"}, "roles": roles}
    return inventory_from_data({**data, **keys}, "shape")


def inventories():
    """The samples, and each shape that makes fleet derive other flags."""
    found = {path.stem: load_inventory(path) for path in INVENTORIES.glob("*.yaml")}
    both = {"hosts": ["h0", "h1"]}
    for mode in ("internal", "external", "hybrid"):
        found[f"{mode} dp"] = shape({"serve": {**both, "tp": 8, "dp": 4, "dp_mode": mode}})
    for engine in ("vllm", "sglang"):
        found[f"{engine} tp"] = shape({"serve": {**both, "tp": 32}}, engine=engine)
        found[f"{engine} pp"] = shape({"serve": {**both, "tp": 16, "pp": 2}}, engine=engine)
        found[f"{engine} replicas"] = shape({"serve": {**both, "tp": 8}, "proxy": PD["proxy"]}, engine=engine)
        found[f"{engine} pd"] = shape(PD, engine=engine, api_key_env="KEY")
        found[f"{engine} draft"] = shape(
            {"serve": {"hosts": ["h0"]}}, engine=engine, model={"path": "/m", "draft": "/d"}
        )
    found["sglang dp"] = shape({"serve": {**both, "tp": 32, "dp": 4}}, engine="sglang")
    found |= {connector: shape(PD, kv={"connector": connector}) for connector in CONNECTORS}
    found |= {f"{pool} pool": shape(PD, kv={"pool": pool}) for pool in ("mooncake", "memcache")}
    found["ray"] = parse_inventory(support.ray_example(), "ray.yaml")
    return found


def command_lines(engine):
    lines = {}
    for name, inventory in inventories().items():
        for process in make_plan(inventory).processes:
            if process.engine == engine:
                words = process.argv[3 if process.argv[1] == "-m" else 2 :]
                lines[f"{name}: {process.id}"] = [word for word in words if word not in NEWER.get(name, ())]
    return lines


@each_engine
def test_the_engine_accepts_every_command_line(engine, step, folder):
    support.installed(step, engine)
    lines = command_lines(engine)
    assert len(lines) > 15
    lines["misspelt"] = [*next(iter(lines.values())), "--tensor-paralel", "2"]
    parser = [support.REAL / folder / "bin/python", "-I", Path(__file__).with_name("parse.py"), engine]
    done = subprocess.run(parser, input=json.dumps(list(lines.values())), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    errors = dict(zip(lines, json.loads(done.stdout.splitlines()[-1]), strict=True))
    assert "--tensor-paralel" in errors.pop("misspelt")
    assert {name: error for name, error in errors.items() if error} == {}


@each_engine
def test_the_aliases_are_the_engines_own(engine, step, folder):
    support.installed(step, engine)
    parser = [support.REAL / folder / "bin/python", "-I", Path(__file__).with_name("parse.py"), engine, "names"]
    printed = subprocess.run(parser, capture_output=True, text=True, check=True).stdout
    flags = [[name.removeprefix("--") for name in names] for names in json.loads(printed.splitlines()[-1])]
    aliases = ENGINES[engine].flags.aliases
    assert {name for names in flags for name in names if name.startswith("-")} - {"-h"} <= aliases.keys()
    # An inventory may spell a size in any engine's way, and -sc came after the release that is installed here.
    exempt = {"-sc", *(flag for spellings in SAME_AS.values() for flag in spellings)}
    for alias in aliases.keys() - exempt:
        (names,) = [names for names in flags if aliases[alias] in names]
        assert alias in names or aliases[alias].startswith(alias), alias
