"""What programs may depend on. A line here may be added, and never changed or removed."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import fleet
from fleet import assets, cli
from fleet.inventory import json_schema

SURFACE = Path(__file__).with_name("surface.txt")
SAMPLE = str(assets.shipped("inventories") / "a3-2node.yaml")


def surface():
    for name in fleet.__all__:
        value = getattr(fleet, name)
        yield f"python {name}" + (
            f" exits {value.exit_code}" if isinstance(getattr(value, "exit_code", None), int) else ""
        )
        for field in [*getattr(value, "__dataclass_fields__", ()), *getattr(value, "_fields", ())]:
            yield f"python {name}.{field}"
    verbs = {f"Deployment.{name}": verb for name, verb in vars(fleet.Deployment).items() if inspect.isfunction(verb)}
    for name, function in {"load": fleet.load, "find": fleet.find, **verbs}.items():
        if "._" not in name:
            yield from (f"python {name}({argument})" for argument in inspect.signature(function).parameters)
    for verb, command in typer.main.get_command(cli.build(list(cli.VERBS))).commands.items():
        yield f"command {verb}"
        yield from (f"command {verb} {flag}" for option in command.params for flag in option.opts if flag[0] == "-")
    schema = json_schema()
    for name, section in {"Inventory": schema, **schema["$defs"]}.items():
        yield from (f"key {name}.{key}" for key in section.get("properties", ()))


def test_the_public_surface_is_exactly_the_listed_one():
    assert sorted(surface()) == SURFACE.read_text().splitlines()


@pytest.mark.parametrize(
    "words", [["--help"], ["render", SAMPLE], ["diagnose", SAMPLE], ["check", SAMPLE, "--offline"]]
)
def test_offline_verbs_never_import_paramiko(words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "fleet", *words], capture_output=True, text=True)
    assert done.returncode == 0 and "typer" in done.stderr and "paramiko" not in done.stderr


def test_the_shell_completes_verbs_and_flags():
    def complete(line):
        env = {"_FLEET_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return subprocess.check_output([sys.executable, "-m", "fleet"], env={**os.environ, **env}, text=True).split()

    assert complete("fleet re") == ["restart", "render"]
    assert complete("fleet up x.yaml --down") == ["--down-on-failure"]


def test_a_mistyped_flag_is_bad_input_with_a_json_document():
    done = subprocess.run([sys.executable, "-m", "fleet", "status", "--json", "--prob"], capture_output=True, text=True)
    assert done.returncode == 2 and "--prob" in json.loads(done.stdout)["error"]["message"]
