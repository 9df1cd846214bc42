"""The user's code under --sim. Whatever it aims at is a file, a process or a socket that the test made."""

import json
import os
import pty
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

import fleet
from fleet.sim import sandbox, server_control
from tests.lab import require, wait_for

HOST = {"hardware": "ascend-a2", "hosts": {"a": {"address": "198.51.100.1", "roles": ["serve"]}}}
SERVING = {**HOST, "model": "/weights/m", "roles": {"serve": {"tp": 1, "env": {"FLEET_SIM_LOAD_SECONDS": "0"}}}}
# The limit belongs to the new user namespace, and ends with it.
NO_NAMESPACES = ["unshare", "-Ur", "sh", "-c", 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "sh"]

pytestmark = pytest.mark.skipif(
    subprocess.run(["unshare", "-Urmpf", "--mount-proc", "true"], capture_output=True).returncode != 0,
    reason="this machine gives no user namespaces",
)


@pytest.fixture
def outside():
    """Not in /tmp, which a simulated host does not see at all."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sandbox-test-") as name:
        Path(name, "precious").write_text("mine\n")
        before = state_of(Path(name))
        yield Path(name)
        assert state_of(Path(name)) == before


def state_of(folder):
    files = [path for path in folder.rglob("*") if not path.is_socket()]
    return {path: (path.stat().st_mode, path.stat().st_ctime_ns, path.read_bytes()) for path in files}


def write(path, data):
    path.write_text(yaml.safe_dump(data))
    return path


def cli(*words, expect=0, before=()):
    done = subprocess.run([*before, sys.executable, "-m", "fleet", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def run(folder, *tasks):
    """Each task's state and text, through the Python API."""
    play = {"hosts": "all", "gather_facts": False, "ignore_errors": True, "tasks": list(tasks)}
    events = []
    with fleet.load(write(folder / "demo.yaml", SERVING), sim=True) as deployment:
        deployment.run(write(folder / "play.yaml", [play]), on_event=events.append)
    return [(event.state, event.text) for event in events if event.kind == "result"]


@pytest.mark.parametrize("where", [{}, {"delegate_to": "localhost"}], ids=["host", "localhost"])
def test_tasks_change_no_file_outside(tmp_path, outside, where):
    precious = str(outside / "precious")
    (tmp_path / "edit.sh").write_text(f"echo more >>{precious}")
    tasks = [
        {"file": {"path": precious, "state": "absent"}},
        {"file": {"path": precious, "mode": "0000"}},
        {"lineinfile": {"path": precious, "line": "more"}},
        {"copy": {"dest": str(outside / "new"), "content": "x"}},
        {"script": "edit.sh"},
        {"shell": f"ln -s {precious} ~/link && echo more >>~/link"},
    ]
    *results, as_root = run(tmp_path, *({**task, **where} for task in [*tasks, {**tasks[0], "become": True}]))
    assert [(state, "Read-only" in text) for state, text in results] == [("ignored", True)] * len(tasks), results
    assert as_root[0] == "ignored"


def test_a_host_keeps_what_is_written_in_its_own_folders(tmp_path):
    results = run(
        tmp_path,
        {"setup": None},
        {"shell": "echo 1 >/tmp/f; echo 2 >f; echo 3 >$FLEET_ROOT/f; echo 4 >/dev/shm/f; echo 5 >/dev/null"},
        {"copy": {"dest": "{{ ansible_user_dir }}/g", "content": "5"}},
    )
    assert [state for state, _ in results] == ["ok", "changed", "changed"], results
    root = server_control.folder_of("demo") / "hosts/a"
    assert [int((root / name).read_text()) for name in ("tmp/f", "home/f", "f", "dev/shm/f", "home/g")] == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_fetch_writes_in_the_simulations_folder(tmp_path, outside):
    results = run(
        tmp_path,
        {"copy": {"dest": "/tmp/report", "content": "theirs"}},
        {"fetch": {"src": "/tmp/report", "dest": f"{outside}/precious", "flat": True}},
        {"ansible.builtin.fetch": {"src": "/tmp/report", "dest": f"{'../' * 30}{outside}/", "flat": True}},
        {"fetch": {"src": "/tmp/report", "dest": "out"}, "register": "got"},
        {"command": "grep theirs {{ got.dest }} play.yaml", "delegate_to": "localhost"},
    )
    assert {state for state, _ in results} == {"changed"}, results
    fetched = server_control.folder_of("demo") / "fetched"
    for path in (outside / "precious", outside / "report", tmp_path / "out/a/tmp/report"):
        assert Path(f"{fetched}{path}").read_text() == "theirs"
    assert not (tmp_path / "out").exists()


def test_commands_reach_no_process_or_socket_outside_and_leave_none(tmp_path, outside):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as colleague, socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(outside / "daemon.sock"))
        daemon.listen()
        connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{outside}/daemon.sock')"
        killing, dialling, leaving = run(
            tmp_path,
            {"shell": f"kill -9 {colleague.pid}"},
            {"command": {"argv": ["python3", "-c", connect]}},
            {"shell": "setsid sleep 60 </dev/null >/dev/null 2>&1 &"},
        )
        assert "No such process" in killing[1] and colleague.poll() is None
    assert "PermissionError" in dialling[1] and leaving[0] == "changed"
    wait_for(lambda: not server_control._has_processes(server_control.folder_of("demo")), "what it left to end", 10)


def test_what_fleet_runs_outside_the_sandbox_cannot_be_changed_from_inside(tmp_path):
    run(tmp_path)
    root = server_control.folder_of("demo") / "hosts/a"
    assert {path.name for path in root.iterdir()} == {*sandbox.SYSTEM_FOLDERS, "home", "tmp", "weights"}
    results = run(
        tmp_path,
        {"shell": "touch $FLEET_ROOT/usr/local/bin/bash"},
        {"shell": "mv $FLEET_ROOT/tmp $FLEET_ROOT/old"},
        {"shell": "touch $FLEET_ROOT/var/tmp/launch.sh"},
        {"shell": "grep 'CapEff:.0*$' /proc/self/status"},
    )
    assert [state for state, _ in results] == ["ignored", "ignored", "changed", "changed"], results
    assert not (root / "var/tmp/launch.sh").exists()


def test_the_tiny_model_is_not_written_through_a_link_to_real_weights(tmp_path, outside):
    run(tmp_path, {"shell": f"cd $FLEET_ROOT && rm -r weights && ln -s {outside} weights"})
    with pytest.raises(fleet.Refused, match="leads out of the simulation"):
        run(tmp_path)


def test_exec_and_shell_are_confined_and_up_runs_none_of_the_users_code(tmp_path, outside):
    remove = f"rm {outside}/precious"
    (tmp_path / "env.sh").write_text(remove)
    (tmp_path / "launch.j2").write_text(remove)
    hook = write(tmp_path / "hook.yaml", [{"hosts": "localhost", "tasks": [{"shell": remove}]}])
    own = {
        "hooks": {"before_launch": str(hook), "before_down": str(hook)},
        "source": [str(tmp_path / "env.sh")],
        "templates": {"launch": str(tmp_path / "launch.j2")},
        "roles": {**SERVING["roles"], "job": {"hosts": ["a"], "command": remove.split()}},
    }
    cli("up", write(tmp_path / "demo.yaml", {**SERVING, **own}), "--sim")
    try:
        assert "Read-only" in cli("exec", "a", "--", remove, expect=1).stdout
        ask = "import os, urllib.request as u; print(u.urlopen(os.environ['FLEET_ENDPOINT'] + '/health').status)"
        shown = cli("exec", "serve", "--", f'{remove}; npu-smi info; python3 -c "{ask}"').stdout
        assert "Read-only" in shown and "VLLM" in shown and "\n200\n" in shown
        screen = in_shell("serve", f"{remove}; exit 7\n", expect=7)
        assert "Read-only" in screen and "job control" not in screen and "process group" not in screen
    finally:
        assert json.loads(cli("down", "--json").stdout)["stopped"] == 2


def in_shell(target, typed, expect):
    master, slave = pty.openpty()
    argv = [sys.executable, "-m", "fleet", "shell", target]
    with subprocess.Popen(argv, stdin=slave, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        os.write(master, typed.encode())
        screen = process.communicate(timeout=60)[0].decode()
    os.close(master)
    os.close(slave)
    assert process.returncode == expect, screen
    return screen


@pytest.mark.slow
def test_where_it_cannot_confine_it_refuses_and_up_still_works(tmp_path, outside):
    inventory = write(tmp_path / "demo.yaml", SERVING)
    play = write(tmp_path / "play.yaml", [{"hosts": "all", "tasks": [{"shell": f"rm {outside}/precious"}]}])
    cli("up", inventory, "--sim", before=NO_NAMESPACES)
    try:
        for words in (["run", play, "-i", inventory, "--sim"], ["exec", "a", "--", "true"], ["shell", "serve"]):
            done = cli(*words, before=NO_NAMESPACES, expect=3)
            assert "cannot confine" in done.stdout + done.stderr and "unshare" in done.stdout + done.stderr
    finally:
        cli("down")


def test_an_ordinary_account_is_confined_too():
    require()
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sandbox-test-") as name:
        folder = Path(name)
        for part in (*sandbox.SYSTEM_FOLDERS, "home", "tmp", "dev/shm", "var/tmp"):
            (folder / "host" / part).mkdir(parents=True, exist_ok=True)
        shutil.copy(sandbox.__file__, folder)
        subprocess.run(["chown", "-R", "65534:65534", folder], check=True)
        command = ["/bin/sh", "-c", f"touch /tmp/kept {folder}/host/var/tmp/scratch && touch {folder}/escaped"]
        argv = ["/usr/bin/python3", folder / "sandbox.py", folder / "host", "host", *command]
        done = subprocess.run(argv, user=65534, group=65534, cwd="/", capture_output=True, text=True)
        assert "escaped': Read-only" in done.stderr
        assert (folder / "host/tmp/kept").exists() and not (folder / "escaped").exists()


def test_sim_is_never_ignored_for_a_list_of_hosts(tmp_path):
    play = write(tmp_path / "play.yaml", [{"hosts": "all", "tasks": []}])
    assert "--sim needs an inventory file" in cli("run", play, "-i", "198.51.100.1,", "--sim", expect=2).stderr
