"""fleet's own tasks in a user's playbook, over real sshd."""

import json

import pytest

import fleet
from fleet import assets
from fleet.tasks import rollout
from tests.deployment.servers import inventory, pids, server, states, wait_until_idle
from tests.lab import BASE_IMAGE, wait_for
from tests.lab.furnished import furnish_host

STOP, MARK = {"stop": None}, {"shell": "touch /tmp/ran"}


def playbook(folder, *tasks, **play):
    path = folder / "mine.yaml"
    path.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": list(tasks), **play}]))
    return path


def two_hosts(lab):
    lab.add_all(2)
    return fleet.load(inventory(lab, {"a": server(8001), "b": server(8002, hosts=["h2"])}))


def test_a_stop_that_means_some_hosts_is_refused_before_anything_runs(lab, tmp_path):
    with two_hosts(lab) as deployment:
        deployment.up()
        before = pids(deployment)
        for tasks, play, options, problem in [
            ([MARK, STOP], {"hosts": "h2"}, {}, "leaves out h1"),
            ([MARK, STOP], {"hosts": "b", "run_once": True}, {}, "leaves out h1"),
            ([MARK, STOP], {}, {"limit": "h2"}, "leaves out h1"),
            ([MARK, STOP], {"serial": 1}, {}, "serial"),
            ([MARK, {**STOP, "delegate_to": "h2"}], {}, {}, "delegated"),
            ([MARK], {"hosts": "h2", "handlers": [{"name": "h", **STOP}]}, {}, "leaves out h1"),
            ([{**STOP, "when": "inventory_hostname == 'h1'"}], {}, {}, "holds only on h1"),
            ([{**STOP, "loop": [1], "when": "item and inventory_hostname == 'h1'"}], {}, {}, "for every host"),
        ]:
            with pytest.raises(fleet.BadInput, match=problem) as refusal:
                deployment.run(playbook(tmp_path, *tasks, **play), **options)
            assert "mine.yaml:1: stop acts on the whole deployment" in refusal.value.message
        with pytest.raises(fleet.BadInput, match="leaves out h1"):
            deployment.run(assets.shipped("playbooks") / "up.yaml", limit="h2")
        assert pids(deployment) == before
        assert not any(host.path("/tmp/ran").exists() for host in lab.hosts.values())

        # What only reads, or is not selected, may be in a play on some of the hosts.
        some = playbook(tmp_path, {"verify": None}, {**STOP, "tags": "never"}, hosts="h2")
        assert deployment.run(some).exit_code == 0 and pids(deployment) == before
        assert deployment.run(playbook(tmp_path, STOP, hosts="localhost")).exit_code == 0
    wait_until_idle(*lab.hosts.values())


def test_launch_runs_once_by_itself_and_again_after_a_stop(lab, tmp_path):
    steps = [{"launch": None, "register": "first"}, {"launch": None, "register": "again"}, STOP, {"launch": None}]
    with two_hosts(lab) as deployment:
        recap = deployment.run(playbook(tmp_path, *steps))
        assert recap.exit_code == 0 and states(deployment) == {"a": "ready", "b": "ready"}
        assert recap.registered["h2"]["first"]["changed"] and not recap.registered["h2"]["again"]["changed"]
        assert [line.text for line in deployment.logs("a", attempt=2)] == ["serving"]
        with pytest.raises(fleet.Failed, match="no such log"):
            list(deployment.logs("a", attempt=3))


def test_up_and_plan_observe_once_and_decide_once(lab, monkeypatch):
    calls = []
    for name in ("observe", "decide_up"):
        real = getattr(rollout, name)
        monkeypatch.setattr(rollout, name, lambda *a, _real=real, **k: calls.append(_real.__name__) or _real(*a, **k))
    with two_hosts(lab) as deployment:
        for verb in (deployment.plan, deployment.up, deployment.up):
            calls.clear()
            verb()
            assert calls == ["observe", "decide_up"]


def test_a_hook_counts_as_a_change_whatever_its_play_is_called(lab, tmp_path):
    lab.add("h1")
    hook = playbook(tmp_path, {"name": "Mark", "copy": {"content": "x", "dest": "/tmp/x"}}, name="launch")
    with fleet.load(inventory(lab, {"a": server(8001)}, hooks={"before_launch": str(hook)})) as deployment:
        assert [(change.subject, change.action) for change in deployment.plan()] == [
            ("Mark", "prepare"),
            ("a.0", "start"),
        ]
        assert deployment.up().changed == 2


def test_a_task_that_only_reads_runs_where_its_condition_holds(lab, tmp_path):
    lab.add_all(2)
    roles = {"serve": server(8001), "b": server(8002, hosts=["h2"])}
    with fleet.load(inventory(lab, roles, verify={"path": "/"})) as deployment:
        deployment.run(playbook(tmp_path, {"record": None}))
        recap = deployment.run(playbook(tmp_path, {"verify": None, "when": "'b' in group_names"}))
    assert recap.exit_code == 1 and "is not ready" in recap.errors[0].message


def test_hosts_that_an_earlier_play_names_are_checked_when_their_play_starts(lab, tmp_path):
    path = tmp_path / "later.yaml"
    first = {"hosts": "localhost", "gather_facts": False, "tasks": [{"set_fact": {"where": "{{ given }}"}}]}
    second = {"hosts": "{{ hostvars.localhost.where }}", "gather_facts": False, "tasks": [{"launch": None}]}
    path.write_text(json.dumps([first, second]))
    with two_hosts(lab) as deployment:
        with pytest.raises(fleet.BadInput, match="leaves out h2"):
            deployment.run(path, extra_vars={"given": "h1"})
        assert deployment.run(path, extra_vars={"given": "all"}).exit_code == 0 and deployment.status().ready


def test_a_hook_of_down_may_use_tasks_that_have_nothing_to_do(lab, tmp_path):
    host = lab.add("h1")
    hook = playbook(tmp_path, {"claim": None}, {"check": None}, {"weights": None}, MARK)
    with fleet.load(inventory(lab, {"a": server(8001)}, hooks={"before_down": str(hook)})) as deployment:
        deployment.up()
        assert deployment.down().stopped == 1 and host.path("/tmp/ran").exists()


@pytest.mark.slow
def test_preparing_after_a_stop_decides_from_what_runs_then(lab, tmp_path):
    lab.add("h1", docker=True).load_image()
    steps = [{"stop": {"which": "outdated"}}, {"image": None}, {"container": None}, {"launch": None}]
    with fleet.load(inventory(lab, {"a": server(8001, image=BASE_IMAGE, retries=0)})) as deployment:
        deployment.up()
        assert deployment.run(playbook(tmp_path, *steps)).exit_code == 0 and deployment.status().ready


def test_a_stop_in_a_hook_does_not_move_the_plan_to_other_chips(lab, tmp_path):
    host = furnish_host(lab.add("h1"))
    hooks = {"before_launch": str(playbook(tmp_path, STOP))}
    roles = {"a": {"command": ["sleep", "999"], "tp": 2}}

    def keep_chip_0_busy(event):
        """As the driver does for a while after its process has ended."""
        if event.kind == "process" and event.state == "stopped":
            host.spawn("exec sleep 3 </dev/davinci0")
            wait_for(lambda: host.processes("sleep 3"))

    with fleet.load(inventory(lab, roles, hardware="ascend-a3", devices="free", hooks=hooks)) as deployment:
        deployment.up()
        deployment.up(on_event=keep_chip_0_busy)
        assert [(one.state, one.devices) for one in deployment.status().processes] == [("ready", [0, 1])]
