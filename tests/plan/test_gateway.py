"""What `gateway: true` adds to a plan, and what it refuses."""

import shlex
import subprocess

import pytest

from fleet import assets
from fleet.checks import check_offline
from fleet.errors import BadInput
from fleet.inventory import load_inventory
from fleet.lifecycle.options import Options
from fleet.lifecycle.record import new_record
from fleet.lifecycle.rolling.slots import in_slot
from fleet.lifecycle.specs import instance_specs
from fleet.lifecycle.state import DeploymentState
from fleet.plan import make_plan, plan_around, render_script
from fleet.plan.command_line import CommandLine
from fleet.plan.model import BACK_ENDS
from tests.plan.build import inventory, of, on, plan

PAIR = {"prefill": on(0, tp=2), "decode": on(1, tp=2)}
WITH_A_PROXY = [
    path
    for path in sorted(assets.shipped("inventories").glob("*.yaml"))
    if (loaded := load_inventory(path)).hosts
    and any(one.kind == "proxy" and one.engine != "command" for one in make_plan(loaded).processes)
]


@pytest.mark.parametrize("path", WITH_A_PROXY, ids=lambda path: path.stem)
def test_the_endpoint_the_servers_and_the_proxys_list_stay_as_they_were(path):
    bare, gated = make_plan(load_inventory(path)), make_plan(load_inventory(path, ["gateway=true"]))
    assert gated.endpoint == bare.endpoint and gated.front.kind == "gateway"
    assert [one for one in gated.processes if one.kind in BACK_ENDS] == [
        one for one in bare.processes if one.kind in BACK_ENDS
    ]
    assert {finding.code for finding in check_offline(gated)} == {finding.code for finding in check_offline(bare)}

    instances = instance_specs(gated, {}, "")
    proxy = next(instance for instance in instances if instance.kind == "proxy")
    spec = in_slot(proxy, 0, [instance for instance in instances if instance.kind in BACK_ENDS]).specs[0]
    assert f":-{spec['behind']['args']}}}" in proxy.scripts(spec["id"])["launch.sh"]
    passed = CommandLine.parse([*spec["settings"]["argv"], *spec["behind"]["args"].split()], None)
    before = CommandLine.parse(bare.front.argv, None)
    assert passed.positional == before.positional
    moved = ("host", "port", "prometheus-port")
    assert sorted((flag.name, flag.words) for flag in passed.given if flag.name not in moved) == sorted(
        (flag.name, flag.words) for flag in before.given if flag.name not in moved
    )


@pytest.mark.parametrize(
    ("connector", "host"), [("MooncakeConnectorV1", "127.0.0.1"), ("MooncakeLayerwiseConnector", "198.51.100.1")]
)
def test_the_proxy_hides_on_loopback_unless_decoders_call_it_back(connector, host):
    made = plan({**PAIR, "proxy": {"port": 1025}}, 2, gateway=True, kv={"connector": connector})
    assert of(made, "proxy")[0].slots == ({"host": host, "port": 12050}, {"host": host, "port": 12051})
    assert made.endpoint == "http://198.51.100.1:1025"


def test_a_start_gives_the_proxy_its_words(tmp_path):
    roles = {"serve": on(0, tp=2), "proxy": {"entrypoint": ["printf", "%s\\n"], "args": {"policy": "a b"}}}
    made = plan(roles, gateway=True)
    script = render_script(made, of(made, "proxy")[0])
    for given, words in (("", "--worker-urls http://198.51.100.1:8000"), ("--port 7 --x [::1]", "--port 7 --x [::1]")):
        env = {"PATH": "/usr/bin:/bin", "FLEET_PROXY_ARGS": given}
        printed = subprocess.check_output(["bash", "-c", script], env=env, cwd=tmp_path, text=True).splitlines()
        assert printed[:2] == ["--policy", "a b"] and printed[2 : 2 + len(shlex.split(words))] == words.split()


def test_nothing_of_the_users_reaches_the_gateway(tmp_path):
    template = tmp_path / "mine.j2"
    template.write_text("echo mine")
    keys = {"image": "vllm:1", "source": "/opt/env.sh", "workdir": "/w", "templates": {"launch": str(template)}}
    made = plan({**PAIR, "proxy": {"env": {"A": "1"}}}, 2, gateway={"drain": "90s"}, **keys)
    assert made.front.image is None and not made.front.env and made.inventory.gateway.drain == 90
    assert not any(word in render_script(made, made.front) for word in ("mine", "/opt/env.sh", "/w ", "Ascend"))


@pytest.mark.parametrize(
    ("roles", "problem"),
    [
        ({"serve": on(0)}, "gateway: needs a proxy behind it"),
        ({**PAIR, "proxy": on(0, 1)}, "one proxy, and there are more"),
        ({**PAIR, "proxy": {"command": "mine", "port": 1}}, "whose list of back ends fleet can write"),
        ({**PAIR, "proxy": {"args": {"decoder-ports": [1]}}}, "fleet writes the proxy's list"),
        ({**PAIR, "proxy": {"image": "a:1", "container": {"ports": ["80:8000"]}}}, "needs the host's network"),
        ({**PAIR, "proxy": {}, "gateway": {"command": "mine"}}, "that name is taken"),
    ],
)
def test_refusals(roles, problem):
    with pytest.raises(BadInput, match=problem):
        plan(roles, 2, gateway=True)


def test_an_instance_keeps_its_number_when_hosts_come_and_go():
    def replanned(before, *hosts):
        state = DeploymentState("test", {}, {})
        record = new_record(before, instance_specs(before, {}, ""), state, (), Options("me"), 0)
        return plan_around(inventory({"prefill": on(0, tp=2), "decode": on(*hosts, tp=2)}, 4), record["processes"])

    three = plan({"prefill": on(0, tp=2), "decode": on(1, 2, 3, tp=2)}, 4)
    assert replanned(three, 1, 2, 3) == three
    fewer = replanned(three, 2, 3)
    assert [(one.id, one.argv) for one in of(fewer, "decode")] == [
        (one.id, one.argv) for one in of(three, "decode")[1:]
    ]
    assert fewer.instances[0].shared == three.instances[0].shared
    assert [one.id for one in of(replanned(fewer, 3, 1, 2), "decode")] == ["decode.2.0", "decode.0.0", "decode.1.0"]
