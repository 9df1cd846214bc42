import os
import threading

import pytest

from fleet.errors import BadInput, Refused, Unreachable
from fleet.playbook.task import Task
from fleet.remote.builtin import system
from fleet.remote.builtin.system import distribution
from tests.playbook.support import run, texts, write


def raising(error):
    def task(call):
        raise error

    return {"boom": Task(task)}


def test_hosts_run_side_by_side(tmp_path):
    meeting = threading.Barrier(40, timeout=60)
    more = {"meet": Task(lambda call: {"place": meeting.wait()})}
    recap, _ = run(tmp_path, "- meet:", names=[f"h{n}" for n in range(40)], more=more)
    assert sum(counts["ok"] for counts in recap.hosts.values()) == 40


@pytest.mark.parametrize("error", [Refused("locked"), Unreachable("another host is gone")])
def test_the_caller_gets_the_very_error_and_always_still_runs(tmp_path, error):
    tasks = """
    - block: [{boom: , run_once: true}, debug: {msg: never}]
      always: [{debug: {msg: tidy}, run_once: true}]
    """
    recap, events = run(tmp_path, tasks, names=["a", "b"], more=raising(error))
    assert recap.errors == [error] and recap.exit_code == error.exit_code
    assert texts(events) == [error.message, "tidy"]


def test_a_bug_in_a_task_is_not_swallowed(tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, "- {boom: , ignore_errors: true}", more=raising(ZeroDivisionError()))


def test_what_a_task_returns_is_never_a_template(tmp_path):
    tasks = """
    - {say: , register: said}
    - set_fact: {kept: "{{ said.text }}", listed: ["{{ said.text }}"]}
    - debug: {msg: "{{ item }} {{ kept }} {{ through }} {{ hostvars.a.said.text }}"}
      loop: "{{ listed }}"
      loop_control: {label: "{{ item }}"}
      vars: {through: "{{ kept }}"}
    - {debug: {var: kept}}
    - {debug: {var: "{{ said.sum }}"}}
    - {debug: , when: "{{ said.sum }}"}
    """
    more = {"say": Task(lambda call: {"text": "{{ 7 * 7 }}", "sum": "7 * 7 == 49"})}
    recap, events = run(tmp_path, tasks, more=more)
    assert texts(events)[2].count("{{ 7 * 7 }}") == 5
    assert texts(events)[3:5] == ['kept: "{{ 7 * 7 }}"', '{{ said.sum }}: "7 * 7 == 49"']
    assert "the condition gave a str" in str(recap.errors[0])


def test_no_log_hides_results_items_diffs_and_errors(tmp_path):
    tasks = f"""
    - {{copy: {{content: hunter2, dest: {tmp_path}/f}}, no_log: true}}
    - {{shell: "echo {{{{ item }}}}; exit 1", loop: [hunter2], no_log: true}}
    """
    recap, events = run(tmp_path, tasks, diff=True)
    assert recap.exit_code == 1 and (tmp_path / "f").read_text() == "hunter2"
    assert "hunter2" not in repr(events) + str(recap.errors[0])


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("''.__class__.__mro__", "unsafe"),
        ("a", "refers to itself"),
        ("1 / 0", "division"),
        ("[b] | first", "undefined"),
    ],
)
def test_a_broken_expression_fails_its_task_with_the_line(tmp_path, expression, words):
    recap, _ = run(tmp_path, f'- debug: {{msg: "{{{{ {expression} }}}}"}}', play="vars: {a: '{{ a }}'}")
    assert "play.yaml:5: " in recap.errors[0].message and words in recap.errors[0].message


def test_a_mistyped_limit_runs_nothing(tmp_path):
    with pytest.raises(BadInput, match="no host or group matches 'b'"):
        run(tmp_path, f"- command: touch {tmp_path}/ran", limit="a,b")
    assert not (tmp_path / "ran").exists()


def test_check_shows_the_diff_and_changes_nothing(tmp_path):
    file = write(tmp_path, "a=1\nb=2\n", "conf")
    _, events = run(tmp_path, f"- lineinfile: {{path: {file}, regexp: ^b, line: b=3}}", check=True, diff=True)
    assert texts(events)[0].endswith(" a=1\n-b=2\n+b=3") and file.read_text() == "a=1\nb=2\n"


def test_lineinfile_keeps_bytes_that_are_not_utf8(tmp_path):
    (tmp_path / "conf").write_bytes("# 注释\r\n".encode("gbk"))
    run(tmp_path, f"- lineinfile: {{path: {tmp_path}/conf, line: x}}")
    assert (tmp_path / "conf").read_bytes() == "# 注释\r\nx\n".encode("gbk")


def test_a_failed_copy_leaves_the_old_file_and_no_litter(tmp_path):
    file = write(tmp_path, "old", "conf")
    before = {*os.listdir(tmp_path), "play.yaml"}
    recap, _ = run(tmp_path, f"- copy: {{dest: {file}, content: new, owner: nobody-at-all}}")
    assert "no user or group 'nobody-at-all'" in recap.errors[0].message
    assert file.read_text() == "old" and set(os.listdir(tmp_path)) == before


def test_fetch_stays_inside_its_folder(tmp_path):
    file = write(tmp_path, "text", "log")
    run(tmp_path, f"- fetch: {{src: /../../..{file}, dest: got}}")
    assert (tmp_path / f"got/a{file}").read_text() == "text"


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ('ID="openEuler"\nVERSION_ID="22.03"', ["openEuler", "22.03", "22", "NA", "RedHat"]),
        ('ID=ubuntu\nVERSION_ID="22.04"\nVERSION_CODENAME=jammy', ["Ubuntu", "22.04", "22", "jammy", "Debian"]),
    ],
)
def test_distributions(release, expected):
    assert list(distribution(release, "bookworm/sid").values()) == expected


def test_a_mac_has_the_facts_that_need_no_linux(monkeypatch):
    """What macOS lacks is hidden. Nothing here runs on macOS itself."""
    on_linux = system.facts({})
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Darwin", "mac.local", "24.0.0", "", "arm64")))
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(system, "_read", lambda path: "")
    on_mac = system.facts({})
    assert (on_mac["system"], on_mac["hostname"], on_mac["user_id"]) == ("Darwin", "mac", on_linux["user_id"])
    assert {"processor_nproc", "memtotal_mb", "distribution", "default_ipv4"} <= on_linux.keys() - on_mac.keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [('line: "{{ none }}"', "lineinfile needs line"), ('line: x, backrefs: "{{ true }}"', "backrefs needs regexp")],
)
def test_lineinfile_checks_its_options_again_after_rendering(tmp_path, options, message):
    (tmp_path / "f").write_text("kept\n")
    recap, _ = run(tmp_path, f"- lineinfile: {{path: f, {options}}}")
    assert message in str(recap.errors[0])
    assert (tmp_path / "f").read_text() == "kept\n"


def test_on_the_controller_paths_and_commands_start_at_the_playbook(tmp_path):
    tasks = """
    - file: {path: sub, state: directory}
    - copy: {content: x, dest: sub/copied}
    - command: touch here
    - shell: {cmd: touch there, chdir: sub}
    """
    recap, _ = run(tmp_path, tasks)
    assert not recap.errors
    assert all((tmp_path / name).is_file() for name in ("sub/copied", "here", "sub/there"))
