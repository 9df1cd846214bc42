"""--syntax-check, --list-tasks and --list-hosts, and results in a terminal."""

import json
import os
import pty
import socket
import subprocess
import sys

import pytest

import fleet
from tests.playbook.support import play, write

SITE = """
- name: Serve
  hosts: web
  roles: [{role: web, tags: site}]
  tasks:
    - {name: Last, ping: , tags: [b, a]}
"""


def cli(*words, expect=0):
    done = subprocess.run([sys.executable, "-m", "fleet", "run", *words], capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def site(tmp_path):
    """A playbook and its inventory. Nobody may dial the hosts."""
    (tmp_path / "roles/web/tasks").mkdir(parents=True)
    write(tmp_path, "- {name: First, apt: {name: nginx}}", "roles/web/tasks/main.yml")
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"ansible_host=127.0.0.1 ansible_port={server.getsockname()[1]}"
        yield [write(tmp_path, SITE), "-i", write(tmp_path, f"[web]\nw[1:2] {reach}\n[db]\nd {reach}", "hosts.ini")]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_syntax_check_needs_no_inventory(site):
    assert "supports all of it" in cli(site[0], "--syntax-check")
    assert "supports all of it" in cli(*site, "--syntax-check")


@pytest.mark.parametrize("options", [["--syntax-check"], []])
def test_all_that_is_unsupported_is_listed_in_one_pass(site, tmp_path, options):
    tasks = "- apt: {nmae: x}\n- debug: {msg: '{{ 1 | nope }}'}\n- include_tasks: more.yml\n"
    write(tmp_path, tasks, "roles/web/tasks/main.yml")
    write(tmp_path, "- ping:\n  debugger: always\n", "roles/web/tasks/more.yml")
    write(tmp_path, SITE + "  order: shuffle\n- {hosts: db, roles: [absent]}\n")
    shown = cli(*site, *options, expect=2)
    assert "has 5 problems" in shown
    for place in ("main.yml:1: 'nmae'", "main.yml:2: the filter", "more.yml:2:", "play.yaml:6:", "play.yaml:7:"):
        assert place in shown


def test_tasks_and_hosts_are_listed_within_the_tags_and_the_limit(site):
    assert cli(*site, "--list-tasks") == "PLAY [Serve]\n  web : First  [site]\n  Last  [a, b]\n"
    assert cli(*site, "--list-hosts") == "PLAY [Serve]\n  hosts: w1, w2\n"
    (listed,) = json.loads(cli(*site, "--list-tasks", "--json", "-t", "a", "-l", "w2"))["plays"]
    assert (listed["hosts"], listed["tasks"]) == (
        ["w2"],
        [{"name": "Last", "tags": ["a", "b"], "where": f"{site[0]}:5"}],
    )
    assert "needs an inventory" in cli(site[0], "--list-hosts", expect=2)


def test_reading_a_playbook_runs_nothing(tmp_path):
    path = play(tmp_path, "import_tasks: \"{{ lookup('pipe', 'touch ran') }}\"")
    with pytest.raises(fleet.BadInput, match="acts on this machine"):
        fleet.outline(path)
    assert not (tmp_path / "ran").exists()


def test_results_that_are_alike_fold_in_a_terminal_and_not_in_a_pipe(tmp_path):
    path = play(tmp_path, "debug: {msg: \"{{ 'odd' if inventory_hostname == 'h3' else 'same' }}\"}")
    words = [path, "-i", write(tmp_path, "h[1:10] ansible_connection=local", "hosts.ini")]
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
    subprocess.run([sys.executable, "-m", "fleet", "run", *words], stdout=theirs, env=env, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        written = terminal.read(65536).decode()
    lines = [line.rpartition("\x1b[K")[2] for line in written.split("\r\n")]
    assert sorted(line for line in lines if line.startswith("ok: ")) == [
        "ok: [h1, h2, h4, h5, h6, h7, h8, h9, h10] => same",
        "ok: [h3] => odd",
    ]
    assert cli(*words).count("ok: [") == 10
