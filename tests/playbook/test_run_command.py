"""`fleet run` on real sshd."""

import json
import signal

import pytest

from tests.lab import PASSWORD, wait_for
from tests.playbook.support import play


@pytest.fixture(scope="module")
def lab(module_lab):
    module_lab.add_all(2)
    return module_lab


def test_a_dead_host_gives_exit_4_and_the_others_finish(lab, tmp_path):
    hosts = {"h1": {}, "h2": {"ssh": {"port": 9}}}
    path = play(tmp_path, "command: 'true'", "debug:")
    done = lab.fleet("run", path, "-i", lab.inventory(hosts=hosts), "--json", expect=4)
    counts = json.loads(done.stdout)["hosts"]
    assert [counts[name][key] for name in hosts for key in ("ok", "changed", "unreachable")] == [2, 1, 0, 0, 0, 1]


def test_a_refused_playbook_touches_no_host(lab, tmp_path):
    done = lab.fleet("run", play(tmp_path, "command: touch /ran", "apt: {nmae: x}"), "-i", lab.inventory(), expect=2)
    assert "play.yaml:5" in done.stderr and not lab.hosts["h1"].path("/ran").exists()


def test_a_sample_address_is_refused_before_any_host_is_touched(lab, tmp_path):
    inventory = lab.inventory(hosts={"h1": {}, "sample": {"address": "198.51.100.7"}})
    done = lab.fleet("run", play(tmp_path, "command: touch /ran"), "-i", inventory, expect=2)
    assert "sample address" in done.stderr and not lab.hosts["h1"].path("/ran").exists()


def test_fleets_own_tasks_need_roles(lab, tmp_path):
    path = play(tmp_path, "{check: {stage: hosts}, run_once: true}")
    assert "inventory with roles" in lab.fleet("run", path, "-i", lab.inventory(), expect=2).stderr
    inventory = lab.inventory(roles={"job": {"hosts": ["h1"], "command": ["sleep", "9"]}})
    assert "ok: [h1]" in lab.fleet("run", path, "-i", inventory).stdout


def test_output_is_shown_as_text(lab, tmp_path):
    path = play(tmp_path, r"shell: printf '[bold]你好[/x] \033[2J\173\173 1 }}'; exit 3")
    done = lab.fleet("run", path, "-i", lab.inventory(), "-l", "h1", expect=1)
    assert "(rc 3)" in done.stdout and "[bold]你好[/x] {{ 1 }}" in done.stdout
    assert "h2" not in done.stdout


def test_become_and_sysctl(lab, tmp_path):
    host, inventory = lab.hosts["h1"], lab.inventory(hosts={"h1": {}}, ssh=lab.ssh("alice"))
    host.write("/etc/sysctl.conf", "# ours\nvm.swappiness = 10\nkernel.numa_balancing=0\n")
    path = play(
        tmp_path,
        "{ansible.posix.sysctl: {name: vm.swappiness, value: 0}, become: true}",
        "{command: whoami, register: me, changed_when: false, failed_when: me.stdout != 'alice'}",
    )

    def changed(*options):
        done = lab.fleet("run", path, "-i", inventory, "--json", *options, env={"FLEET_BECOME_PASSWORD": PASSWORD})
        return json.loads(done.stdout)["hosts"]["h1"]["changed"], host.tuning()["vm/swappiness"]

    assert [changed("--check"), changed(), changed()] == [(1, "60"), (1, "0"), (0, "0")]
    assert host.read("/etc/sysctl.conf") == "# ours\nvm.swappiness=0\nkernel.numa_balancing=0\n"
    assert host.tuning()["kernel/numa_balancing"] == "1"


def test_ctrl_c_ends_the_run_and_its_commands(lab, tmp_path):
    process = lab.start_fleet("run", play(tmp_path, "command: sleep 987"), "-i", lab.inventory())
    wait_for(lambda: all(host.processes("sleep 987") for host in lab.hosts.values()), "the commands")
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    wait_for(lambda: not any(host.processes("sleep 987") for host in lab.hosts.values()), "their end")
