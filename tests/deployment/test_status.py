"""What `status` says of commits and attempts."""

import io

import pytest
from rich.console import Console

import fleet
from fleet.cli.status import draw
from tests.deployment.servers import inventory, server
from tests.prepare.support import commit, project, write


def test_commits_are_shown_by_process():
    old, new = {"vllm": "a" * 40}, {"vllm": "b" * 12 + " with edits"}
    layout = [("prefill", 0, old), ("prefill", 1, old), ("decode", 0, old), ("decode", 1, new), ("proxy", 0, {})]
    processes = [fleet.ProcessStatus(role, n, 0, "h", None, [], "ready", commits=own) for role, n, own in layout]
    console = Console(file=io.StringIO(), width=120)
    console.print(draw(fleet.Status("demo", "me", None, processes)))
    assert console.file.getvalue().splitlines()[-2:] == [
        "commits of prefill, decode.0.0: vllm aaaaaaaaaaaa",
        "commits of decode.1.0: vllm bbbbbbbbbbbb with edits",
    ]


def test_a_restart_is_no_further_attempt_and_its_log_keeps_its_number(lab):
    lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001)})) as deployment:
        deployment.up()
        deployment.restart("a")
        assert deployment.status().processes[0].attempts == 1
    assert "serving" in lab.fleet("logs", "a", "--attempt", "2").stdout


@pytest.mark.slow
def test_a_local_tree_shows_its_head_and_that_it_has_edits(lab, tmp_path):
    lab.add("h1").run("python3 -m venv --system-site-packages --without-pip /opt/venv")
    heads = {name: commit(tmp_path / name, project(name)) for name in ("local", "pushed")}
    write(tmp_path / "local", {"local/__init__.py": "WORD = 'edited'"})
    install = {"local": {"path": str(tmp_path / "local")}, "pushed": {"git": str(tmp_path / "pushed")}}
    with fleet.load(inventory(lab, {"a": server(8001)}, install=install, python="/opt/venv/bin/python")) as deployment:
        deployment.up()
        commits = deployment.status().processes[0].commits
    assert commits == {"local": f"{heads['local'][:12]} with edits", "pushed": heads["pushed"]}
