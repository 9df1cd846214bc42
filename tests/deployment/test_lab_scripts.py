"""What a lab script can do through `import fleet` alone, over real sshd."""

import json
from pathlib import Path

import pytest

import fleet
from tests.deployment.servers import inventory, server


def test_a_dict_is_launched_listed_entered_and_rendered(lab):
    h1, h2 = lab.add_all(2)
    data = {
        "name": "scripted",
        "ssh": {**lab.ssh(), "key": Path(lab.key)},
        "hosts": {"h1": {"address": h1.address}, "h2": {"address": h2.address}},
        "roles": {"a": server(8001, hosts=["h1", "h2"], env={"WHO": "角色", "COUNT": 3})},
    }
    events = []
    with fleet.load(data, set="roles.a.env.MORE=set", on_event=events.append) as deployment:
        rendered = deployment.render()
        assert [process.host for process in rendered.processes] == ["h1", "h2"] and not events
        assert deployment.up().changed == 2 and events
        (script,) = h1.path("/var/tmp/fleet-0/scripted/a.0.0").glob("*/launch.sh")
        assert script.read_text() == rendered.processes[0].script

        results = deployment.exec("a", "echo $WHO $COUNT $MORE; hostname >&2; exit 3")
        assert results == {host: fleet.CommandResult(3, "角色 3 set\n", f"{host}\n") for host in ("h1", "h2")}
        assert deployment.exec("h2", ["echo", "$WHO", Path("/")])["h2"].stdout == "$WHO /\n"
        assert deployment.exec("h2", ["echo no"])["h2"].rc == 127
        logs = deployment.logs()
        assert next(logs).text == "serving" and logs.labels == ["a.0.0", "a.1.0"]
        logs.close()
        assert list(logs) == []
        pieces = []
        deployment.exec("a", r"printf '\377\n'", once=True, on_output=lambda *piece: pieces.append(piece))
        assert pieces == [("h1", "stdout", b"\xff\n")]

        usage = fleet.ls()
        assert [(one.host, one.deployment, one.ports) for one in usage.holdings] == [
            (host, "scripted", [8001]) for host in usage.hosts
        ]
        h2.run("kill $(cat /run/sshd.pid 2>/dev/null || pgrep -xo sshd)")
        assert list(fleet.ls().unknown) == ["h2"]
        lost = fleet.execute("a", "true")["h2"]
        assert lost.rc is None and isinstance(lost.error, fleet.Unreachable)


def test_a_playbook_gives_back_what_it_registered(lab, tmp_path):
    lab.add_all(2)
    playbook = tmp_path / "names.yaml"
    tasks = [{"command": "hostname", "register": "name"}, {"set_fact": {"not_registered": 1}}]
    playbook.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    with fleet.load(inventory(lab, {"a": server(8001)})) as deployment:
        recaps = [deployment.run(playbook), fleet.run(playbook, lab.inventory("hosts"))]
    for recap in recaps:
        assert {host: (list(found), found["name"]["stdout"]) for host, found in recap.registered.items()} == {
            "h1": (["name"], "h1"),
            "h2": (["name"], "h2"),
        }


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ({"hosts": {"h": {"address": "127.0.0.1"}}}, "needs a name"),
        ({"name": "x", "host": {}}, "Did you mean 'hosts'"),
        ({"name": "x", "hosts": {"h": {"address": object()}}}, "hosts.h.address"),
    ],
)
def test_a_wrong_dict_is_bad_input(data, problem):
    with pytest.raises(fleet.BadInput, match=problem):
        fleet.load(data)


@pytest.mark.parametrize("call", [fleet.find, fleet.ls, lambda data: fleet.run("play.yaml", data)])
def test_a_dict_in_place_of_which_is_bad_input(call):
    with pytest.raises(fleet.BadInput, match="only `load` and `render`"):
        call({"name": "x", "hosts": {}})


def test_find_can_leave_out_what_is_down(lab):
    lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001)})) as deployment:
        deployment.up()
        deployment.down()
    assert fleet.find().name == "demo"
    with pytest.raises(fleet.NothingUp):
        fleet.find(include_down=False)
