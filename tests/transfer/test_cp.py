"""`fleet cp`, `fleet tunnel` and the `copy` task, as a user runs them."""

import http.client
import json
import os
import signal
import socket
from pathlib import Path

import pytest

import fleet
from fleet.deployment.cp import landing, parse
from tests.lab import BASE_IMAGE, wait_for
from tests.lab.furnished import furnish_host
from tests.prepare.support import write
from tests.transfer.support import MB, counters, differences, listeners, weights


@pytest.mark.parametrize(
    ("source", "dest", "expected"),
    [
        ("a", "decode:/b", ("decode", "/b", "a", False)),
        ("all:!h1:x:y", ".", ("all:!h1", "x:y", ".", True)),
        ("./a:b", "web[0:2]:", ("web[0:2]", ".", "./a:b", False)),
        (Path("a:b"), "decode.1:~/权重 x", ("decode.1", "~/权重 x", "a:b", False)),
        ("a", "b", None),
        ("a:b", "c:d", None),
        ("", "c:d", None),
    ],
)
def test_one_side_names_the_hosts(source, dest, expected):
    if expected:
        assert tuple(vars(parse(source, dest)).values()) == expected
    else:
        with pytest.raises(fleet.BadInput):
            parse(source, dest)


@pytest.mark.parametrize("is_there", [False, True])
def test_a_folder_lands_in_the_same_place_each_time(is_there):
    asked = [("x/model", "/data"), ("model/", "/data"), (".", "/data"), ("model", "/data/model")]
    landed = [landing(source, True, dest, is_there) for source, dest in asked]
    assert landed == ["/data/model", "/data", "/data", "/data/model"]


def test_files_go_both_ways_with_a_folder_for_each_host(lab, tmp_path, monkeypatch):
    one, two = lab.add_all(2)
    inventory = lab.inventory(ssh=lab.ssh("carol"))
    monkeypatch.chdir(write(tmp_path, {"$(x) 好.sh": "echo", "logs/a": "first"}))
    Path("$(x) 好.sh").chmod(0o755)
    Path("logs/empty").mkdir()
    Path("logs/dead").symlink_to("nowhere")
    lab.fleet("cp", "$(x) 好.sh", "all:", "-i", inventory)
    assert two.out("stat -c '%U %a' /home/carol/*.sh") == "carol 755"
    assert (
        "cannot write /etc/logs: permission denied"
        in lab.fleet("cp", "logs", "h1:/etc", "-i", inventory, expect=1).stderr
    )
    assert "left out dead" in lab.fleet("cp", "logs", "all:/etc", "-i", inventory, "--become").stdout
    two.write("/etc/logs/a", "second")
    done = json.loads(lab.fleet("cp", "all:/etc/logs", "out", "-i", inventory, "--json").stdout)["hosts"]
    assert [Path(done[host]["path"], "a").read_text() for host in done] == ["first", "second"]
    assert Path("out/h1/logs/empty").is_dir()
    one.write("/only", "here")
    assert "h2: there is no /only" in lab.fleet("cp", "all:/only", "out", "-i", inventory, expect=1).stderr
    assert Path("out/h1/only").read_text() == "here"
    assert "no such file" in lab.fleet("cp", "absent", "all:/", "-i", inventory, expect=2).stderr


def test_the_copy_task_sends_a_folder_once_and_fetch_brings_it_back(lab, tmp_path):
    hosts, folder = lab.add_all(3), weights(tmp_path / "model")
    write(folder, {f"small/{number}": os.urandom(100) for number in range(200)})
    tasks = [{"copy": {"src": "model/", "dest": "/model", "mode": "0640"}}]
    tasks.append({"fetch": {"src": "/model/model-1.safetensors", "dest": "back"}, "run_once": True})
    write(tmp_path, {"play.yaml": json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}])})
    assert fleet.run(tmp_path / "play.yaml", lab.inventory()).hosts["h3"]["changed"] == 1
    assert counters(lab)[1] < 20 * MB
    assert [(differences(folder, host, "/model"), listeners(host)) for host in hosts] == [("", [])] * 3
    assert hosts[2].out("stat -c %a /model/small/7") == "640"
    assert (tmp_path / "back/h1/model/model-1.safetensors").read_bytes() == (
        folder / "model-1.safetensors"
    ).read_bytes()
    assert fleet.run(tmp_path / "play.yaml", lab.inventory()).hosts["h1"]["changed"] == 0


def test_a_host_may_have_more_instances_than_sshd_has_sessions(lab, tmp_path):
    host = lab.add("a")
    role = {"hosts": ["a"], "command": ["sh", "-c", "echo up; sleep 600"], "ready": {"log": "up"}, "instances": 10}
    with fleet.load(lab.inventory(roles={"web": role}, verify=False)) as deployment:
        deployment.up()
        results = deployment.cp(write(tmp_path, {"file": "text"}) / "file", "web:/")
    assert [copied.error for copied in results.values()] == [None] * 10 and host.read("/file") == "text"


@pytest.mark.slow
def test_a_roles_container_is_reached_and_its_working_directory_outlives_it(lab, tmp_path):
    host = lab.add("a", docker=True)
    host.load_image()
    dockerfile = f"FROM {BASE_IMAGE}\nWORKDIR /app\nRUN echo 'echo $$ >>starts; echo up; exec sleep 600' >run.sh\n"
    host.docker("build", "--network=none", "--tag=app:1", "-", stdin=dockerfile)
    role = {"hosts": ["a"], "command": ["bash", "run.sh"], "ready": {"log": "up"}, "instances": 2}
    inventory = lab.inventory(image="app:1", roles={"web": role}, verify=False)
    folder = weights(tmp_path / "model")
    with fleet.load(inventory) as deployment:
        deployment.up()
        assert list(deployment.cp(folder, "web:/opt")) == ["a/web.0", "a/web.1"]
        assert not host.path("/opt/model").exists()
        assert deployment.cp("web.1:/opt/model", tmp_path / "back")["a"].changed == 4
        assert (tmp_path / "back/a/model/model-1.safetensors").read_bytes() == (
            folder / "model-1.safetensors"
        ).read_bytes()
        deployment.restart("web")
        assert deployment.exec("web.0", "wc -l <starts")["a"].stdout == "2\n"
        deployment.down()
        assert deployment.cp("web.1:starts", tmp_path)["a"].error is None
        assert len((tmp_path / "a/starts").read_text().split()) == 2
        assert "is not running" in deployment.cp(folder, "web.0:/opt")["a"].error.message
    mounted = lab.inventory(image="app:1", roles={"web": role}, verify=False, container={"mounts": ["/mine:/app"]})
    host.write("/mine/run.sh", "echo mine >starts; echo up; exec sleep 600")
    lab.fleet("up", mounted)
    assert host.read("/mine/starts") == "mine\n"


def test_a_tunnel_needs_no_forwarding_and_up_mentions_it_behind_a_bastion(lab):
    gate, host = lab.add("gate"), furnish_host(lab.add("a", sshd="AllowTcpForwarding no"), "ascend-a2")
    keys = {"hardware": "ascend-a2", "model": "/weights/model", "roles": {"serve": {"tp": 1, "port": 8123}}}
    inventory = lab.inventory(hosts={"a": {"roles": ["serve"]}}, ssh=lab.ssh(jump=f"root@{gate.address}"), **keys)
    assert "`fleet tunnel -i lab`" in lab.fleet("up", inventory).stdout
    command = lab.start_fleet("tunnel")
    assert "http://127.0.0.1:8123 " in command.stdout.readline()
    assert "port 8123 on the controller is in use" in lab.fleet("tunnel", "--port", 8123, expect=3).stderr

    def ask(connection):
        body = {"model": "/weights/model", "prompt": "hi", "max_tokens": 4, "stream": True, "user": "x" * MB}
        connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
        return connection.getresponse().read()

    kept = http.client.HTTPConnection("127.0.0.1", 8123, timeout=30)
    assert all(b"[DONE]" in ask(kept) for _ in range(2))
    host.kill_ssh()
    wait_for(
        lambda: not gate.out(f"ss -Htn state established state close-wait dst {host.address}"),
        "the loss to reach the controller",
    )
    assert b"[DONE]" in ask(http.client.HTTPConnection("127.0.0.1", 8123, timeout=30))
    wait_for(lambda: not host.out("ss -Htn state established dport = :8123"), "the client's close to be passed on")
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 8123))
