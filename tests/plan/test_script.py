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


def bash_variables():
    """Every name that this bash sets itself, and those that it only reads."""
    listed = subprocess.check_output([shutil.which("bash"), "--norc", "-c", "compgen -v"], env={}, text=True).split()
    return sorted({*listed, "BASH_COMPAT", "BASH_XTRACEFD", "FUNCNAME", "FUNCNEST", "MAILCHECK", "TMOUT"} - {"PATH"})


def test_text_stays_text_under_every_name_that_bash_treats_specially(run, tmp_path):
    (tmp_path / "bin/env").symlink_to(shutil.which("env"))
    env = dict.fromkeys(bash_variables(), "a[$(echo >made)]")
    assert {"OPTIND", "RANDOM", "UID"} <= env.keys()
    seen = run(serve(env=env))
    assert {name: seen["env"].get(name) for name in env} == env
    assert not (tmp_path / "made").exists()


def test_text_stays_text_in_a_gbk_locale(run, tmp_path):
    made = subprocess.run(["localedef", "-f", "GBK", "-i", "zh_CN", tmp_path / "zh_CN.GBK"], capture_output=True)
    if made.returncode:
        pytest.skip("needs the locales package")
    seen = run(serve(env={"A": "中$(echo >made)"}, args={"b": "中`echo >made`"}), LOCPATH=tmp_path, LC_ALL="zh_CN.GBK")
    assert not (tmp_path / "made").exists()
    assert len(seen["env"]["A"]) >= len("中$(echo >made)")


@pytest.mark.parametrize(
    ("role", "limit"),
    [
        ({}, "3600"),
        ({"ready": {"timeout": "120m"}}, "7200"),
        ({"ready": {"timeout": 5}}, "600"),
        ({"env": {"VLLM_ENGINE_READY_TIMEOUT_S": 90}}, "90"),
        ({"env": {"VLLM_ENGINE_READY_TIMEOUT_S": None}}, None),
    ],
)
def test_vllm_waits_for_its_engines_as_long_as_fleet_does(run, role, limit):
    assert run(serve(role))["env"].get("VLLM_ENGINE_READY_TIMEOUT_S") == limit


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ({"image": "i"}, "/usr/local/lib:/usr/local/lib64"),
        ({"container": {"existing": "c"}, "env": {"LD_LIBRARY_PATH": "/a"}}, "/a:/usr/local/lib:/usr/local/lib64"),
        ({"image": "i", "env": {"LD_LIBRARY_PATH": None}}, None),
        ({"image": "i", "hardware": "cpu"}, None),
        ({}, None),
    ],
)
def test_an_ascend_container_finds_mooncakes_libraries(run, keys, path):
    assert run(serve(**keys))["env"].get("LD_LIBRARY_PATH") == path


WHOLE = {"kv_connector": "NixlConnector", "kv_role": "kv_producer", "engine_id": "p$HOME", "kv_buffer_size": 1e9}


@pytest.mark.parametrize(
    ("role", "keys", "engine_id"),
    [
        ({}, {}, "0-abc"),
        ({}, {"kv": {"pool": "mooncake"}}, "0-abc"),
        ({"args": {"kv-transfer-config": WHOLE}}, {}, "p$HOME-abc"),
        ({"args": {"kv-transfer-config": json.dumps(WHOLE)}}, {}, "p$HOME-abc"),
        ({}, {"kv": {"connector": "LMCacheConnectorV1"}}, "0"),
    ],
)
def test_the_engine_id_is_new_at_each_start(run, role, keys, engine_id):
    made = plan({"prefill": role, "decode": {}}, LOCAL, **keys)
    which = [process.role for process in made.processes].index("prefill")
    configs = [
        json.loads(argv[argv.index("--kv-transfer-config") + 1])
        for argv in (made.processes[which].argv, run(made, which, FLEET_START_ID="abc")["argv"])
    ]
    assert configs[1] == {**configs[0], "engine_id": engine_id}


@pytest.mark.parametrize(
    ("hardware", "config", "protocol"),
    [
        ("ascend-a3", {}, "device_sdma"),
        ("ascend-a2", {}, "device_rdma"),
        ("ascend-a3", {"protocol": "x"}, "x"),
        ("ascend-a5", {}, None),
        ("ascend-a5", {"protocol": "device_urma"}, "device_urma"),
        ("ascend-310p", {}, None),
    ],
)
def test_sglangs_pool_gets_what_its_back_end_requires(run, hardware, config, protocol):
    made = serve(engine="sglang", hardware=hardware, kv={"pool": {"backend": "memcache", "config": config}})
    argv = run(made, 1)["argv"]
    given = json.loads(argv[argv.index("--hicache-storage-backend-extra-config") + 1])
    assert (given.get("protocol"), given["dram_size"]) == (protocol, "1GB")
    assert "dram_size" not in " ".join(made.processes[1].argv)  # or an upgrade would restart it
