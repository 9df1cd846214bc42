"""Every verb, with its output on a full disk or in a pipe that nobody reads."""

import json
import os
import subprocess
import sys

import pytest

from fleet.cli import VERBS

SERVING = "hardware: ascend-a2\nmodel: /m\nhosts: {a: {address: 198.51.100.1, roles: [serve]}}\nroles: {serve: {tp: 1}}"
IN_ORDER = [
    "init",
    "schema",
    "import launch.sh -o new.yaml",
    "render demo.yaml",
    "check demo.yaml --offline",
    "plan demo.yaml --sim",
    "up demo.yaml --sim",
    "status --json",
    "logs -f",
    "ask hello",
    "bench --input-len 16 --output-len 2 --seconds 0.2",
    "compare",
    "top",
    "profile serve --seconds 0.1",
    "sweep demo.yaml --sim --try args.max-num-seqs=8 --dry-run",
    "ls",
    "show",
    "diagnose",
    "restart serve",
    "history",
    "rollback 1",
    "watch --once --json",
    "run play.yaml -i demo.yaml --sim",
    "exec serve -- pwd",
    "exec a --once -- yes",
    "cp launch.sh serve:/tmp/",
    "tunnel",
    "down",
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo.yaml").write_text(f"{SERVING}\nprofiling: true")
    (tmp_path / "play.yaml").write_text("- {hosts: all, gather_facts: false, tasks: [debug: ]}")
    (tmp_path / "launch.sh").write_text("export ASCEND_RT_VISIBLE_DEVICES=0\nvllm serve /m --host 198.51.100.1\n")


@pytest.fixture
def full():
    with open("/dev/full", "w") as file:
        yield file


@pytest.fixture
def unread():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as file:
        yield file


def fleet(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options):
    argv = [sys.executable, "-m", "fleet", *line.split()]
    return subprocess.run(argv, stdout=stdout, stderr=stderr, text=True, timeout=120, **options)


@pytest.mark.parametrize("line", ["init --json", "--help"])
def test_a_full_disk_is_one_message_and_a_closed_pipe_none(line, full, unread):
    done = fleet(line, full)
    assert done.returncode == 1 and done.stderr.count("✗") == 1 and "No space left" in done.stderr
    done = fleet(line, unread)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_exit_code_of_an_error_survives(full):
    assert fleet("init nonsense --json", full, full).returncode == 2
    assert fleet("init nonsense --json", preexec_fn=lambda: os.close(1)).returncode == 2


def test_down_names_the_deployment_even_when_nothing_is_up():
    assert json.loads(fleet("down --json").stdout) == {"name": None, "stopped": 0}
    assert json.loads(fleet("down --json --name demo").stdout) == {"name": "demo", "stopped": 0}


@pytest.mark.slow
@pytest.mark.parametrize("sink", ["full", "unread"])
def test_every_verb_finishes_its_work(sink, request):
    assert {line.split()[0] for line in IN_ORDER} == set(VERBS) - {"shell"}  # which needs a terminal
    try:
        for line in IN_ORDER:
            done = fleet(line, request.getfixturevalue(sink))
            expected = (1, 1) if sink == "full" else (int(line.endswith("yes")), 0)
            assert (done.returncode, done.stderr.count("✗")) == expected, (line, done.stderr)
            assert "Traceback" not in done.stderr and "Exception" not in done.stderr, line
        assert fleet("down").stdout == "Nothing is up.\n"
    finally:
        fleet("down")
