"""Ansible's modules on real sshd: what the differential cases cannot show."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from fleet.errors import BadInput
from fleet.tasks.catalog import load_with_all_tasks
from fleet.tasks.modules import finding, shims
from tests.lab import PASSWORD, wait_for
from tests.playbook.support import play, write

MODULE = """
import os, time
from ansible.module_utils.basic import AnsibleModule
module = AnsibleModule({"seconds": {"type": "int", "default": 0}, "secret": {}})
if module.params["seconds"]:
    module.run_command(["sleep", str(module.params["seconds"])])
lines = [open(f"/proc/{pid}/cmdline").read() for pid in (os.getpid(), os.getppid())]
module.exit_json(uid=os.getuid(), command_lines=lines, unreachable=True, _included="x")
"""


@pytest.fixture(scope="module")
def host(module_lab):
    return module_lab.add()


@pytest.fixture
def library(tmp_path):
    (tmp_path / "library").mkdir()
    write(tmp_path, MODULE, "library/mine.py")
    return tmp_path / "library"


def left_behind(host):
    return host.out("ls /tmp | grep fleet-modules- || true"), host.processes("module_runner")


def test_a_dry_run_shows_the_diff_and_changes_nothing(module_lab, host, tmp_path):
    host.write("/etc/lab.conf", "old\n")
    path = play(tmp_path, "blockinfile: {path: /etc/lab.conf, block: 你好}")
    shown = module_lab.fleet("run", path, "-i", module_lab.inventory(), "--check", "--diff").stdout
    assert "+你好" in shown and "changed=1" in shown
    assert host.read("/etc/lab.conf") == "old\n"
    wait_for(lambda: left_behind(host) == ("", []), "the modules to go")


def test_no_log_hides_a_modules_diff_and_its_failure(module_lab, host, tmp_path):
    path = play(
        tmp_path,
        "{blockinfile: {path: /tmp/hidden, block: hunter2, create: true}, no_log: true}",
        "{blockinfile: {path: /hunter2/none, block: x}, no_log: true}",
    )
    done = module_lab.fleet("run", path, "-i", module_lab.inventory(), "--diff", "--json", expect=1)
    assert "hunter2" in host.read("/tmp/hidden") and "hunter2" not in done.stdout + done.stderr


def test_a_module_runs_as_the_user_to_become_with_its_options_on_no_command_line(module_lab, host, tmp_path, library):
    path = play(
        tmp_path,
        "{mine: {secret: hunter2}, register: own}",
        "{mine: {}, become: true, become_user: bob, register: other}",
        "assert: {that: [own.uid == 2001, other.uid == 2002, \"'hunter2' not in own.command_lines | join\"]}",
    )
    inventory = module_lab.inventory(ssh=module_lab.ssh("alice"))
    module_lab.fleet("run", path, "-i", inventory, env={"FLEET_BECOME_PASSWORD": PASSWORD})


def test_ctrl_c_ends_a_module_and_what_it_started(module_lab, host, tmp_path, library):
    process = module_lab.start_fleet("run", play(tmp_path, "mine: {seconds: 986}"), "-i", module_lab.inventory())
    wait_for(lambda: host.processes("sleep 986"), "the module")
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert process.returncode == 130
    wait_for(lambda: not host.processes("sleep 986") and left_behind(host) == ("", []), "its end")


def test_a_module_that_crashes_fails_its_task_and_the_next_one_runs(module_lab, host, tmp_path, library):
    write(tmp_path, "raise RuntimeError('it broke')", "library/broken.py")
    path = play(tmp_path, "{broken: {}, ignore_errors: true}", "ping:")
    done = module_lab.fleet("run", path, "-i", module_lab.inventory(), "--json")
    counts = json.loads(done.stdout)["hosts"]["h1"]
    assert "RuntimeError: it broke" in done.stderr and (counts["ok"], counts["ignored"]) == (2, 1)


def test_a_python_that_is_too_old_is_told_what_to_install(module_lab, host, tmp_path):
    core = shutil.copytree(finding.core_folder() / "module_utils", tmp_path / "newer/ansible/module_utils").parent
    basic = core / "module_utils/basic.py"
    basic.write_text(basic.read_text().replace("_PY_MIN = (3, ", "_PY_MIN = (3, 9"))
    (core / "__init__.py").touch()
    for name in ("modules", "release.py"):
        (core / name).symlink_to(finding.core_folder() / name)
    words = ["run", play(tmp_path, "ping:"), "-i", module_lab.inventory()]
    shown = module_lab.fleet(*words, env={"PYTHONPATH": str(core.parent)}, expect=1).stdout
    assert "or later" in shown and "Install a newer Python" in shown and "Traceback" not in shown


def test_a_job_outlives_the_run(module_lab, host, tmp_path):
    path = play(tmp_path, "{shell: 'until [ -e /tmp/go ]; do sleep 0.1; done; touch /tmp/done', async: 60, poll: 0}")
    module_lab.fleet("run", path, "-i", module_lab.inventory())
    host.kill_ssh()
    host.write("/tmp/go", "")
    wait_for(host.path("/tmp/done").exists, "the job")


@pytest.mark.parametrize(
    ("text", "is_ansibles"), [("ansible_kernel", False), ("ansible_mounts", True), ("ansible_facts['lsb']", True)]
)
def test_a_fact_that_fleet_lacks_comes_from_ansible(module_lab, host, tmp_path, text, is_ansibles):
    (tmp_path / "templates").mkdir()
    write(tmp_path, f"{{{{ {text} is defined }}}} {{{{ ansible_facts | length > 60 }}}}", "templates/t.j2")
    path = write(tmp_path, "- {hosts: all, tasks: [template: {src: t.j2, dest: /tmp/facts}]}")
    module_lab.fleet("run", path, "-i", module_lab.inventory())
    assert host.read("/tmp/facts") == f"True {is_ansibles}"


@pytest.fixture
def without_the_extra(monkeypatch):
    monkeypatch.setattr(finding, "core_folder", lambda: None)
    monkeypatch.setattr(shims, "_found", finding.find)


def test_without_the_extra_a_fact_that_fleet_lacks_is_a_warning(tmp_path, without_the_extra, caplog):
    load_with_all_tasks(play(tmp_path, "{debug: , when: ansible_selinux is defined}"))
    assert "play.yaml uses the fact selinux" in caplog.text and ".[ansible]" in caplog.text


def test_without_the_extra_the_error_says_what_to_install(tmp_path, without_the_extra):
    with pytest.raises(BadInput) as caught:
        load_with_all_tasks(play(tmp_path, "apt: {name: x}", "copy: {content: x, dest: y, validate: z}"))
    assert "play.yaml:4: 'apt'" in caught.value.evidence and "play.yaml:5: 'validate'" in caught.value.evidence
    assert 'pip install ".[ansible]"' in caught.value.evidence


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("apt: {nmae: x}", "Did you mean 'name'?"),
        ("blockinfil: {}", "Did you mean 'blockinfile'?"),
        ("no.such.module: {}", "ansible-galaxy collection install no.such"),
        ("add_host: {name: x}", "runs on Ansible's controller"),
        ("{unarchive: {src: x, dest: y}, async: 5}", "async is not supported"),
    ],
)
def test_a_mistake_with_a_module_is_found_before_the_run(tmp_path, task, words):
    with pytest.raises(BadInput, match=r"play\.yaml:4: ") as caught:
        load_with_all_tasks(play(tmp_path, task))
    assert words in str(caught.value)


def test_the_controller_imports_nothing_of_ansible(tmp_path):
    path = write(tmp_path, "- {hosts: localhost, gather_facts: false, tasks: [ping: ]}")
    script = (
        "import sys, fleet; recap = fleet.run(*sys.argv[1:]);"
        "print(recap.hosts['localhost']['ok'], [name for name in sys.modules if name.startswith('ansible')])"
    )
    inventory = write(tmp_path, "localhost ansible_connection=local", "hosts.ini")
    assert subprocess.check_output([sys.executable, "-c", script, path, inventory], text=True) == "1 []\n"
