"""Any value under any keyword or option gives a message, never a traceback."""

import contextlib
import json
import time

import pytest

from fleet.errors import FleetError
from fleet.inventory import Ssh
from fleet.playbook.hosts import Hosts
from fleet.playbook.keywords import PLAY_KEYWORDS, TASK_KEYWORDS
from fleet.playbook.loader import load_playbook
from fleet.playbook.runner import RunOptions, run_plays
from fleet.remote.channel import frames
from fleet.ssh import Pool
from fleet.ssh.calls import Call
from fleet.tasks.builtin import TASKS

JUNK = [None, True, 0, -1, 0.001, "", "x", "'", "\0", "nan", [], [[1]], [{}], {}, {1: [2]}, "{{ no }}", "{{ [1] }}"]
JUNK += ["{{ none }}", "{{ omit }}", "{{ range }}", "{{ {'a': {}} }}"]
ENOUGH = {
    "command": {"cmd": "x"},
    "copy": {"content": "x"},
    "lineinfile": {"line": "x"},
    "pause": {"seconds": 0},
    "sysctl": {"value": 1},
    "wait_for": {"port": 1, "timeout": 0},
}


class Wire(Pool):
    """Takes a request as far as its encoding, so that junk never reaches a file system."""

    def link(self, host, become=False, user="root"):
        return self

    def call(self, function, /, *positional, **named):
        frames.encode(frames.CALL, 1, dict(Call.of(function, *positional, **named).arguments))
        raise FleetError("not sent")


def accepted(folder, play):
    path = folder / "junk.yaml"
    path.write_text(json.dumps([{"hosts": "all", "gather_facts": False, **play}]))
    with contextlib.suppress(FleetError):
        run_plays(load_playbook(path, TASKS), Hosts({"a": {}}, {"all": ["a"]}, {"a": Ssh()}), Wire({}), RunOptions())
        return True
    return False


@pytest.mark.parametrize("name", TASKS)
def test_options(tmp_path, monkeypatch, name):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    (tmp_path / "x").write_text("text")
    good = {**dict.fromkeys(TASKS[name].required, "x"), **ENOUGH.get(name, {})}
    assert accepted(tmp_path, {"tasks": [{name: good}]})
    for value in JUNK:
        for options in [{**good, option: value} for option in TASKS[name].options] + [value] * (name != "wait_for"):
            accepted(tmp_path, {"tasks": [{name: options}]})


def test_keywords(tmp_path):
    task = {"debug": None, "changed_when": True, "delay": 0}
    assert accepted(tmp_path, {"tasks": [task]})
    for value in JUNK:
        for key in PLAY_KEYWORDS:
            accepted(tmp_path, {"tasks": [task], key: value})
        for key in TASK_KEYWORDS:
            accepted(tmp_path, {"tasks": [{**task, key: value}], "handlers": [{**task, "name": "x"}]})
        for key in ("block", "import_tasks", "include_tasks", "import_role", "include_role", "action", "meta"):
            accepted(tmp_path, {"tasks": [{key: value}]})
