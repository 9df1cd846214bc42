"""The launch scripts, run by real bash. In place of an engine, a program prints what it was given."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.errors import BadInput
from fleet.plan import render_script
from tests.lab import require
from tests.plan.build import plan

DUMP = "import json, os, sys; print(json.dumps({'argv': sys.argv, 'env': dict(os.environ), 'cwd': os.getcwd()}))"
LOCAL = {"h0": {"address": "127.0.0.1"}}
AWKWARD = ["a b", "it's", '"q"', "$(touch made)", "`touch made`", "l1\nl2\n", "你好", "\\", "*", "~", "a;b", "!x", ""]
PROXY = "load_balance_proxy_server_example.py"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(sys.executable)
    for name in ("vllm", "sglang"):
        put(tmp_path / "bin" / name, f"#!{sys.executable} -S\n{DUMP}").chmod(0o755)
    for tool in ("awk", "mkdir", "mktemp", "mv", "readlink", "getent"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))

    def run(result, which=0, argv=None, stdin="", **env):
        script = put(tmp_path / "launch.sh", render_script(result, result.processes[which], argv))
        env = {"PATH": f"{tmp_path}/bin", "HOME": tmp_path, "FLEET_ROOT": tmp_path, "TMPDIR": tmp_path, **env}
        command = [shutil.which("bash"), script]
        done = subprocess.run(command, env=env, cwd=tmp_path, input=stdin, capture_output=True, text=True)
        return json.loads(done.stdout) if done.returncode == 0 else done

    return run


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def serve(role=None, hosts=LOCAL, **top):
    return plan({"serve": role or {}}, hosts, **top)


def test_text_stays_text(run, tmp_path):
    env = {f"V{n}": value for n, value in enumerate(AWKWARD)}
    role = {"files": {"a.txt": "".join(AWKWARD) + "$HOME"}, "args": {"file": {"at": "{{ files.a.txt }}", "x": "$HOME"}}}
    seen = run(serve(role, env=env, args={"words": [*AWKWARD, "$HOME"]}, model="/权重/my model"))
    assert seen["argv"][2] == "/权重/my model"
    assert seen["argv"][-len(AWKWARD) - 3 : -2] == [*AWKWARD, "$HOME"]
    assert [seen["env"][name] for name in env] == AWKWARD
    given = json.loads(seen["argv"][-1])
    assert (Path(given["at"]).read_text(), given["x"]) == ("".join(AWKWARD) + "$HOME", "$HOME")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("/lib:$NONE", "/lib"),
        ("$NONE:/lib:${SET}", "/lib:s p"),
        ("$SET:$NONE:/lib", "s p:/lib"),
        ("$NONE:$SET:$NONE:$SET", "s p:s p"),
        ("$$SET costs $5 $", "$SET costs $5 $"),
        ("${SET}x$$ `id` ${NONE:-d}", "s px$ `id` ${NONE:-d}"),
        ("http://$SET:80", "http://s p:80"),
        (None, None),
    ],
)
def test_variables_expand_and_nothing_else_does(run, typed, expected):
    assert run(serve(env={"X": typed}), SET="s p", X="inherited")["env"].get("X") == expected


def test_vendor_scripts_are_sourced_safely_and_before_env(run, tmp_path):
    cann = tmp_path / "usr/local/Ascend"
    put(cann / "cann/set_env.sh", "false; read -r stolen; declare -x CANN=/cann; set -eu")
    put(cann / "nnal/atb/set_env.sh", 'export ATB="$ZSH_VERSION$#"; false')
    env = run(serve(env={"X": "/mine:$CANN"}, api_key_env="KEY"), stdin="s3'cret\n")["env"]
    assert (env["X"], env["ATB"], env["VLLM_API_KEY"]) == ("/mine:/cann", "0", "s3'cret")
    assert (env["SPT_NOENV"], env["VLLM_HOST_IP"], env["GLOO_SOCKET_IFNAME"]) == ("1", "127.0.0.1", "lo")


def test_sglang_gets_its_key_in_a_private_file(run):
    argv = run(serve(engine="sglang", api_key_env="KEY"), stdin="it's\n")["argv"]
    file = Path(argv[argv.index("--config") + 1])
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("api-key: 'it''s'", 0o600)


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ({"source": "~/gone.sh"}, "gone.sh is listed under source, but does not exist"),
        ({"workdir": "/gone"}, "cannot enter the workdir /gone"),
        ({"python": "/gone/python"}, "/gone/python is named as python"),
        ({"api_key_env": "KEY"}, "expected the API key"),
        ({"hosts": {"h0": {"address": "198.51.100.1"}}}, "no NIC here has the address 198.51.100.1"),
    ],
)
def test_the_script_says_what_is_missing(run, top, message):
    done = run(serve(**top))
    assert done.returncode == 78
    assert message in done.stderr


@pytest.mark.parametrize("has_ip", [True, False])
def test_the_nic_is_found_even_for_a_second_address(run, tmp_path, has_ip):
    require()
    if has_ip:
        (tmp_path / "bin/ip").symlink_to(shutil.which("ip"))
        (tmp_path / "bin/python3").unlink()
    result = serve(hosts={"h0": {"address": "10.9.0.1"}})
    put(tmp_path / "launch.sh", render_script(result, result.processes[0]))
    inside = """ip link add data0 type veth peer name other && ip addr add 10.9.0.11/24 dev other &&
        ip addr add 10.9.0.12/24 dev data0 && ip addr add 10.9.0.1/24 dev data0 && PATH=$PWD/bin "$BASH" launch.sh"""
    output = subprocess.check_output(["unshare", "-n", "bash", "-c", inside], cwd=tmp_path)
    assert json.loads(output)["env"]["HCCL_SOCKET_IFNAME"] == "data0"


def test_cluster_traffic_goes_direct_and_downloads_keep_their_proxy(run):
    env = run(serve(), https_proxy="http://gateway", no_proxy=".lab")["env"]
    assert env["https_proxy"] == "http://gateway"
    assert {".lab", "127.0.0.1"} <= set(env["no_proxy"].split(",")) == set(env["NO_PROXY"].split(","))


def test_it_never_starts_beside_a_vllm_checkout(run, tmp_path):
    put(tmp_path / "vllm/vllm/__init__.py", "")
    assert run(serve())["cwd"] != str(tmp_path)
    assert "holds a vllm checkout" in run(serve(workdir="~")).stderr


def test_the_proxy_script_is_found_wherever_vllm_ascend_is(run, tmp_path):
    result = plan({"prefill": {}, "decode": {}, "proxy": {}}, LOCAL)
    assert "set FLEET_PROXY_DIR" in run(result, 2).stderr
    put(tmp_path / "editable/vllm_ascend/__init__.py", "")
    env = {"http_proxy": "http://gateway"}
    for tree, variables in [
        ("vllm-workspace/vllm-ascend", {}),
        ("editable", {"PYTHONPATH": f"{tmp_path}/editable"}),
        ("forks/vllm-ascend", {"FLEET_SOURCES": f"{tmp_path}/forks"}),
        ("my own", {"FLEET_PROXY_DIR": f"{tmp_path}/my own"}),
    ]:
        script = put(tmp_path / tree / "examples/disaggregated_prefill_v1" / PROXY, DUMP)
        env |= variables
        seen = run(result, 2, **env)
        assert seen["argv"][0] == str(script)
        assert "http_proxy" not in seen["env"]


def test_another_command_runs_in_the_same_environment_without_the_key(run):
    seen = run(serve(env={"X": "1"}, api_key_env="KEY"), argv=["python", "-c", DUMP, "$X"])
    assert (seen["argv"][1], seen["env"]["X"], seen["env"].get("VLLM_API_KEY")) == ("$X", "1", None)


def test_a_users_template_can_extend_ours(run, tmp_path):
    text = '{% extends "launch.sh.j2" %}{% block before_exec %}export MINE={{ vars.x | quote }}\n{% endblock %}'
    template = put(tmp_path / "launch.sh.j2", text)
    assert run(serve(templates={"launch": str(template)}, vars={"x": "a b"}))["env"]["MINE"] == "a b"


@pytest.mark.parametrize("text", ["\n{{ nothing }}", "\n{% if %}", "\n{{ process.__class__.__mro__ }}", "\n{{ 1/0 }}"])
def test_a_broken_template_names_its_line(tmp_path, text):
    result = serve(templates={"launch": str(put(tmp_path / "mine.j2", text))})
    with pytest.raises(BadInput, match=r"mine\.j2:2: "):
        render_script(result, result.processes[0])
