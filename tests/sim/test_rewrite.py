"""What the rewrite changes, and what it must leave alone."""

import pytest

from fleet import assets, sim
from fleet.errors import BadInput
from fleet.inventory import Ssh, load_inventory, parse_inventory, to_data, to_yaml
from fleet.plan import make_plan
from fleet.sim.rewrite import rewrite

SIMULATED = {"198.51.100.1": "127.9.9.1", "node": "127.9.9.2", "2001:db8::1": "127.9.9.3"}
BASE = """
hardware: ascend-a2
model: /weights/m
hosts:
  a: {address: 198.51.100.1, roles: [serve], ssh: {host: a.example, jump: bastion}, nic: eth7}
  b: {address: node}
  c: {address: "2001:db8::1"}
"""


def rewritten(text="", *overrides, environ=None):
    inventory = parse_inventory(BASE + text, "demo.yaml", overrides)
    return rewrite(inventory, make_plan(inventory).processes, Ssh(host="127.9.9.254"), SIMULATED, environ or {})


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("tcp://198.51.100.1:5007", "tcp://127.9.9.1:5007"),
        ("198.51.100.1,198.51.100.10,1198.51.100.1", "127.9.9.1,198.51.100.10,1198.51.100.1"),
        ("http://node:80 NODE", "http://127.9.9.2:80 127.9.9.2"),
        ("/data/node node.json node-1 a_node nodes", None),
        ("http://[2001:db8::1]:80,2001:DB8::1,2001:db8::10", "http://127.9.9.3:80,127.9.9.3,2001:db8::10"),
    ],
)
def test_addresses_are_rewritten_wherever_they_are_written(written, expected):
    text = f"""
roles:
  serve:
    args: {{x: {{y: ["{written}"]}}}}
    files: {{f: "{written}"}}
    per_host: {{a: {{env: {{RAW: !raw "{written} {{{{ node }}}}"}}}}}}
"""
    (process,) = make_plan(rewritten(text, f'env.SET="{written}"')[0]).processes
    assert {process.args["x"]["y"][0], process.files["f"], process.env["SET"]} == {expected or written}
    assert process.env["RAW"] == (expected or written) + " {{ node }}"


def test_the_users_code_is_left_out_and_each_omission_is_noted():
    simulated, notes = rewritten("""
image: quay.io/x:1
install: {vllm: {git: "https://example.invalid/v.git"}}
tuning: {governor: performance}
hooks: {before_launch: mine.yaml}
source: /mine.sh
api_key_env: KEY
verify: {path: /v1/embeddings, expect: Paris}
env: {LD_PRELOAD: /x.so, PYTHONPATH: /x, BASH_ENV: /x, PYTHONHASHSEED: 0, HCCL_SOCKET_IFNAME: eth7, POOL: 4:8}
roles:
  serve: {entrypoint: [/mine, serve], workdir: /x, python: /x/python, container: {privileged: true}}
""")
    (process,) = make_plan(simulated).processes
    assert process.argv[:3] == ("vllm", "serve", "/weights/m")
    assert (process.image, process.container, process.source, process.workdir) == (None,) * 4
    assert not {"LD_PRELOAD", "PYTHONPATH", "BASH_ENV"} & set(process.env)
    assert [process.env[name] for name in ("PYTHONHASHSEED", "HCCL_SOCKET_IFNAME", "POOL")] == ["0", "lo", "4:8"]
    assert not (simulated.install or simulated.hooks or simulated.tuning.governor or simulated.api_key_env)
    assert (simulated.verify.path, simulated.verify.expect) == ("/v1/embeddings", None)
    skipped = "image install tuning hooks source api_key_env verify.expect LD_PRELOAD roles.serve.entrypoint "
    for key in (skipped + "roles.serve.workdir roles.serve.python roles.serve.container").split():
        assert sum(f"skipped {key}" in note for note in notes) == 1, key
    assert parse_inventory(to_yaml(to_data(simulated)), "stored.yaml") == simulated


def test_hosts_are_reached_only_through_the_simulations_server():
    simulated, notes = rewritten("ssh: {password_env: P, port: 2222}\napi_key_env: KEY", environ={"KEY": "k"})
    assert [simulated.ssh_of(name) for name in "abc"] == [Ssh(host="127.9.9.254", user=name) for name in "abc"]
    assert (simulated.api_key_env, notes) == ("KEY", [])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("[/venv/bin/vllm, serve, m]", "vllm serve m"),
        ("[/venv/bin/python3.11, -m, sglang.launch_server]", "python3 -m sglang.launch_server"),
        ("[python, x/disagg_epd_proxy.py, --port]", "python3 -m fleet_standins proxies.epd --port"),
        ("[python, -c, 'import vllm']", "fleet-stub --ports 7000 7001 -- python -c import vllm"),
        ("[python]", "fleet-stub --ports 7000 7001 -- python"),
    ],
)
def test_a_command_runs_a_standin_or_a_stub(command, expected):
    simulated, _ = rewritten(f"roles: {{own: {{hosts: [b], port: 7000, ready: {{tcp: 7001}}, command: {command}}}}}")
    assert " ".join(make_plan(simulated).on("b")[0].argv) == expected


def test_an_error_that_the_simulation_hides_is_a_warning():
    def warnings(image):
        events = []
        path = assets.shipped("inventories") / "a3-2node.yaml"
        sim.simulate(load_inventory(path, [f"image={image}", "install=null"]), events.append)
        return [event.text for event in events if event.kind == "warning"]

    (warning,) = warnings("quay.io/ascend/vllm-ascend:v0.18.0")
    assert "check --offline" in warning and "[image-hardware]" in warning
    assert not warnings("quay.io/ascend/vllm-ascend:v0.18.0-a3")


def test_macos_is_told_that_it_needs_linux(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(BadInput, match="needs Linux, and this is macOS"):
        sim.simulate(parse_inventory(BASE, "demo.yaml"))
