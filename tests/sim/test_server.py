"""The simulated hosts, reached as fleet reaches any host."""

import hashlib
import os
import shutil
import signal
import socket
import subprocess

import paramiko
import pytest

from fleet import sim
from fleet.errors import Unreachable
from fleet.inventory import inventory_from_data
from fleet.sim import server_control
from fleet.ssh import Pool
from tests.lab import wait_for
from tests.sim.bench import alive

HOSTS = {"a": {"address": "198.51.100.1"}, "b": {"address": "node-b", "hardware": "ascend-a2"}}


def simulated(name="demo", hosts=HOSTS):
    return sim.simulate(inventory_from_data({"hardware": "ascend-a3", "hosts": hosts}, f"{name}.yaml"))


def pool_of(inventory):
    return Pool({name: inventory.ssh_of(name) for name in inventory.hosts})


def listening(inventory):
    with socket.socket() as probe:
        return probe.connect_ex((inventory.ssh.host, inventory.ssh.port)) == 0


def client_of(inventory, user="a", **credentials):
    client = paramiko.SSHClient()
    client.load_host_keys(inventory.ssh.known_hosts)
    credentials = credentials or {"key_filename": inventory.ssh.key}
    try:
        client.connect(inventory.ssh.host, inventory.ssh.port, user, look_for_keys=False, **credentials)
    except BaseException:
        client.close()
        raise
    return client


def test_each_host_has_its_own_root_and_none_of_the_controllers_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("FLEET_HOME", str(tmp_path / "a 家's $home"))
    monkeypatch.setenv("CONTROLLER_SECRET", "x")
    with pool_of(simulated()) as pool:
        for name, chip in [("a", "Ascend910"), ("b", "910B3")]:
            link, root = pool.link(name), server_control.folder_of("demo") / "hosts" / name
            shown = link.run(["bash", "-c", 'echo "$FLEET_ROOT|$HOME|$TMPDIR|$CONTROLLER_SECRET"; type -p vllm'])
            assert shown.stdout == f"{root}|{root}/home|{root}/tmp|\n{root}/usr/local/bin/vllm\n"
            assert chip in link.run(["npu-smi", "info"]).stdout
            assert link.run(["python", "-c", "import vllm, vllm_ascend, torch_npu"]).rc == 0
            assert link.run(["sudo", "true"]).rc == 1


def test_the_cann_scripts_break_under_set_eu_as_the_real_ones_do():
    simulated()
    for script, option in [("ascend-toolkit", "-e"), ("nnal/atb", "-u")]:
        path = server_control.folder_of("demo") / "hosts/a/usr/local/Ascend" / script / "set_env.sh"
        runs = [
            subprocess.run(["bash", each, "-c", 'source "$0"', path], capture_output=True) for each in ("+e", option)
        ]
        assert [run.returncode == 0 for run in runs] == [True, False]


def test_a_channel_carries_every_byte():
    data = os.urandom(5_000_000)
    with pool_of(simulated()) as pool:
        done = pool.link("a").run(["bash", "-c", "sha256sum; echo oops >&2; exit 7"], stdin=data)
    assert (done.rc, done.stdout.split()[0], done.stderr) == (7, hashlib.sha256(data).hexdigest(), "oops\n")


def test_a_terminal_has_a_size_and_takes_ctrl_c():
    with client_of(simulated()) as client:
        channel = client.get_transport().open_session()
        channel.get_pty("xterm", 100, 30)
        # One process prints and then waits: a shell that is reaping a child would forgive the Ctrl-C.
        channel.exec_command("exec cat <(stty size </dev/tty) -")
        assert channel.makefile().readline() == "30 100\r\n"
        channel.send(b"\x03")
        assert channel.recv_exit_status() == 128 + signal.SIGINT


def test_only_its_own_key_and_hosts_are_let_in():
    inventory, other = simulated(), simulated("other")
    for user, credentials in [("a", {"key_filename": other.ssh.key}), ("a", {"password": ""}), ("..", {})]:
        with pytest.raises(paramiko.SSHException):
            client_of(inventory, user, **credentials)
    assert server_control.folder_of("demo").stat().st_mode & 0o077 == 0


def test_it_exits_when_idle_leaves_servers_running_and_comes_back_at_the_same_place(monkeypatch):
    monkeypatch.setenv("FLEET_SIM_IDLE_SECONDS", "2")
    inventory = simulated()
    with client_of(inventory) as client:
        pid = int(client.exec_command("fleet-stub --ports 9000 >/dev/null 2>&1 </dev/null & echo $!")[1].read())
    try:
        wait_for(lambda: not server_control._serving(server_control.folder_of("demo")), "the idle server to exit")
        assert not listening(inventory) and alive(pid)
        assert simulated() == inventory  # the listener on its subnet is its own
        sim.retire("demo")
        wait_for(lambda: not server_control._serving(server_control.folder_of("demo")), "the retired server to exit")
        sim.wake("demo")
        with pool_of(inventory) as pool:
            assert pool.link("b").run(["true"]).rc == 0
    finally:
        os.kill(pid, signal.SIGKILL)


def test_retiring_spares_a_connection_that_is_in_use():
    inventory = simulated()
    with pool_of(inventory) as pool:
        link = pool.link("a")
        sim.retire("demo")
        assert link.run(["true"]).rc == 0
    wait_for(
        lambda: not server_control._serving(server_control.folder_of("demo")),
        "the server to end with its last connection",
    )


def test_two_simulations_never_share_a_subnet(monkeypatch, tmp_path):
    first = simulated()
    record = (server_control.folder_of("demo") / "site.json").read_text()
    with monkeypatch.context() as patch:
        patch.setenv("FLEET_HOME", str(tmp_path))
        server_control.folder_of("demo").mkdir(parents=True)
        (server_control.folder_of("demo") / "site.json").write_text(record)  # as if both names had hashed alike
        second = simulated()
        sim.retire("demo")
    assert second.ssh.host != first.ssh.host


def test_a_subnet_that_a_stranger_listens_on_is_given_up():
    first = simulated()
    sim.retire("demo")
    wait_for(lambda: not server_control._serving(server_control.folder_of("demo")), "the server to exit")
    with socket.create_server((first.hosts["a"].address, 0)):
        assert simulated().ssh.host != first.ssh.host


def test_a_new_host_moves_no_other():
    before, after = simulated(), simulated(hosts={"new": {"address": "198.51.100.9"}, **HOSTS})
    assert {name: after.hosts[name] for name in HOSTS} == before.hosts


def test_a_deleted_folder_ends_the_server_and_is_reported():
    inventory = simulated()
    shutil.rmtree(server_control.folder_of("demo"))
    wait_for(lambda: not listening(inventory), "the server to exit")
    with pytest.raises(Unreachable, match="are gone"):
        sim.wake("demo")
