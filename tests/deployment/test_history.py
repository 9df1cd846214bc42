"""`history` and `rollback` on real sshd. The servers are small real programs, or stand-in engines where it says so."""

import json
import shutil

import pytest

import fleet
from fleet.lifecycle.revisions import choice
from tests.deployment.servers import document, inventory, pids, server, wait_until_idle
from tests.deployment.test_rolling import FLAG, service  # noqa: F401
from tests.lab import wait_for
from tests.lab.furnished import furnish_host
from tests.load import Load

FOLDER = "/var/tmp/fleet-0/demo/.revisions"


def web(word, port=8001, **keys):
    return server(port, word, retries=0, **keys)


def up(lab, roles, only=(), **keys):
    with fleet.load(inventory(lab, roles, **keys)) as deployment:
        return deployment.up(only=only)


def serving(*hosts):
    """The word of each server that runs there, by its real command line."""
    lines = [line for host in hosts for line in host.out("ps -ww -eo args").splitlines()]
    return sorted(line.split()[-1] for line in lines if line.startswith("python3 -c") and "Handler" in line)


def listed(which="demo"):
    """Each revision as its number, then `+` if it became ready, and `*` if it is the current one."""
    with fleet.find(which) as deployment:
        return " ".join(f"{one.revision}{'+' * one.ready}{'*' * one.current}" for one in deployment.history())


def rollback(*number, **options):
    with fleet.find("demo") as deployment:
        return deployment.rollback(*number, **options)


def engines(lab, *names):
    for host in lab.add_all(list(names)):
        furnish_host(host)
    keys = {"hardware": "ascend-a3", "model": {"path": "/weights/model"}, "env": {"FLEET_SIM_LOAD_SECONDS": 0}}
    return lab.inventory("demo", roles={"serve": {"hosts": list(names), "tp": 2}}, **keys)


def test_changes_are_listed_and_undone_with_no_file_on_the_controller(lab, tmp_path):
    """On a stand-in engine, so that there is a request to prove."""
    path, template = engines(lab, "a"), tmp_path / "own.sh.j2"
    template.write_text("{% extends 'launch.sh.j2' %}{% block before_exec %}echo my template\n{% endblock %}")
    first = ["--set", f"templates.launch={template}"]
    lab.fleet("up", path, *first)
    lab.fleet("up", path, "--set", "env.HF_TOKEN=hush", "--set", "roles.serve.args.max-num-seqs=7")
    path.unlink()
    template.unlink()

    one, two = document(lab, "history")["revisions"]
    assert [(r["revision"], r["verified"], r["current"]) for r in (one, two)] == [(1, True, False), (2, True, True)]
    (change,) = two["changes"]
    assert (change["subject"], change["action"]) == ("serve.0", "restart")
    assert {"--max-num-seqs: (none) → 7", "HF_TOKEN: (none) → ********"} <= set(change["reasons"])
    assert one["time"] < two["time"] and "@" in two["owner"]

    assert document(lab, "rollback")["changed"] == 1
    assert "my template" in lab.fleet("logs").stdout and not lab.hosts["a"].processes("max-num-seqs")
    shown = lab.fleet("history").stdout
    assert "verified; rollback to 1; current" in shown and "hush" not in shown


def test_only_a_change_makes_a_revision_and_rollbacks_walk_back(lab):
    host = lab.add("a")
    for word in ("one", "two", "two", "three"):
        up(lab, {"web": web(word)})
    host.kill(*(process.pid for process in host.processes("8001 three")))
    wait_until_idle(host)
    assert up(lab, {"web": web("three")}).changed == 1
    with pytest.raises(fleet.Failed):
        up(lab, {"web": web("bad", before="exit 1")})
    assert listed() == "1+ 2+ 3+ 4*"
    for word in ("three", "two", "one"):
        rollback()
        assert serving(host) == [word]
    with pytest.raises(fleet.Failed, match="no earlier revision"):
        rollback()
    with pytest.raises(fleet.BadInput, match=r"(?s)no revision 99.*keep: 1-7"):
        rollback(99)
    assert rollback(1).changed == 0
    assert listed() == "1+ 2+ 3+ 4 5+ 6+ 7+*"


@pytest.mark.slow
def test_lost_and_damaged_copies_are_made_good_and_their_numbers_are_not_used_again(lab):
    a, b = lab.add_all(["a", "b"])
    for word in ("one", "two", "three"):
        up(lab, {"web": web(word), "other": web("same", hosts=["b"])})
    a.write(f"{FOLDER}/1.json", a.read(f"{FOLDER}/1.json").replace("8001", "8002"))  # still JSON
    b.path(f"{FOLDER}/2.json").unlink()
    for host in (a, b):
        host.write(f"{FOLDER}/3.json", "{")
    assert listed() == "1+ 2+ 3+*"  # the third from its attempts
    rollback(1)
    assert serving(a) == ["one"] and ":8001" in a.out("ss -ltn")
    shutil.rmtree(b.path(FOLDER))
    assert listed() == "1+ 2+ 3+ 4+*"
    rollback(3)
    assert serving(a) == ["three"]
    assert sorted(path.name for path in b.path(FOLDER).iterdir()) == [f"{number}.json" for number in range(1, 6)]
    assert {path.stat().st_mode & 0o077 for path in [b.path(FOLDER), *b.path(FOLDER).iterdir()]} == {0}


@pytest.mark.slow
def test_the_history_is_bounded_outlives_down_and_keeps_the_way_back(lab, monkeypatch):
    monkeypatch.setattr(choice, "KEPT_REVISIONS", 3)
    host = lab.add("a")
    up(lab, {"web": web("good")})
    for number in range(4):
        lab_path = inventory(lab, {"web": web(f"bad{number}", before="exit 1")})
        with fleet.load(lab_path) as deployment, pytest.raises(fleet.Failed):
            deployment.up(down_on_failure=number == 3)
    assert listed() == "1+ 4 5" and len(list(host.path(FOLDER).iterdir())) == 3
    rollback()
    assert serving(host) == ["good"] and listed() == "1+ 5 6+*"
    lab.fleet("down")
    up(lab, {"web": web("good")})
    assert listed() == "1+ 5 6+*"


@pytest.mark.slow
def test_with_only_the_revision_is_what_really_runs(lab):
    host = lab.add("a")
    up(lab, {"x": web("x1"), "y": web("y1", 8002), "gone": web("gone1", 8003)})
    new = {"x": web("x2"), "y": web("y2", 8002), "late": web("late2", 8004)}
    up(lab, new, only="x")
    partly = serving(host)
    assert partly == ["gone1", "x2", "y1"]
    up(lab, new)
    rollback(2)
    assert serving(host) == partly
    assert document(lab, "status")["ready"]


@pytest.mark.slow
def test_hosts_come_and_go_and_the_tuning_follows(lab):
    a, b, c = lab.add_all(["a", "b", "c"])
    untuned = a.tuning()
    up(lab, {"web": web("one"), "old": web("old", hosts=["b"])}, tuning={"sysctl": {"vm.swappiness": 3}})
    tuned = a.tuning()
    up(lab, {"web": web("one"), "new": web("new", hosts=["c"])}, hosts={"a": {}, "c": {}})
    assert b.tuning() == untuned != tuned
    rollback()
    assert [serving(host) for host in (a, b, c)] == [["one"], ["old"], []]
    assert [host.tuning() for host in (a, b, c)] == [tuned, tuned, untuned]

    c.power_off()  # it has left, so nothing needs it
    assert document(lab, "status")["ready"]
    assert "c" in lab.fleet("rollback", 2, expect=4).stderr and serving(a, b) == ["old", "one"]
    c.boot()
    rollback(2)
    c.power_off()  # a way back must not need the host that broke
    assert "may still run its part" in lab.fleet("rollback", 1).stdout
    assert serving(a, b) == ["old", "one"]


@pytest.mark.slow
def test_a_colleague_with_other_names_and_files_takes_over(lab, tmp_path):
    a, b = lab.add_all(["a", "b"])
    up(lab, {"web": web("one"), "old": web("old", hosts=["b"])})
    up(lab, {"web": web("two")})
    key = shutil.move(lab.key, tmp_path / "her-key")
    theirs = tmp_path / "hosts.yaml"
    theirs.write_text(json.dumps({"ssh": lab.ssh(key=str(key)), "hosts": {"b": {"address": a.address}}}))
    env = {"FLEET_HOME": str(tmp_path / "home"), "FLEET_OWNER": "carol@laptop"}

    assert "--take-over" in lab.fleet("rollback", "-i", theirs, expect=3, env=env).stderr
    assert document(lab, "rollback", 2, "-i", theirs, "--take-over", env=env)["changed"] == 0
    assert document(lab, "status", env=env)["owner"] == "carol@laptop"
    lab.fleet("rollback", env=env)
    assert [serving(a), serving(b)] == [["one"], ["old"]]
    assert document(lab, "history", env=env)["revisions"][-1]["owner"] == "carol@laptop"

    shutil.copy(key, lab.key)
    with fleet.load(inventory(lab, {"web": web("one"), "old": web("old", hosts=["b"])})) as deployment:
        assert deployment.up(take_over=True).changed == 0
    assert listed() == "1+ 2+ 3+*"
    lab.fleet("down")
    wait_until_idle(a, b)


@pytest.mark.slow
def test_an_interrupted_rollback_is_finished_and_not_repeated(lab):
    host = lab.add("a")
    for word in ("one", "two", "three"):
        up(lab, {"web": web(word, before="while [ -e /tmp/hold ]; do sleep 0.1; done")})
    host.write("/tmp/hold", "")
    controller = lab.start_fleet("rollback")
    wait_for(lambda: host.processes("8001 two"), "the older revision to start")
    controller.kill()
    host.path("/tmp/hold").unlink()
    wait_for(lambda: lab.fleet("rollback", expect=None).returncode != 3, "the lock")
    assert serving(host) == ["two"] and listed() == "1+ 2+ 3+ 4+*"


@pytest.mark.slow
def test_all_that_is_in_the_way_is_found_before_anything_stops(lab, monkeypatch):
    """On a stand-in engine, which has chips and weights."""
    path, host = engines(lab, "a"), lab.hosts["a"]
    shutil.copytree(host.path("/weights/model"), host.path("/weights/second"))
    monkeypatch.setenv("THE_KEY", "sk-first")
    lab.fleet("up", path, "--set", "api_key_env=THE_KEY", "--set", "roles.serve.port=8001")
    second = ["model.path=/weights/second", "roles.serve.devices=[4, 5]", "roles.serve.port=8002"]
    with fleet.load(path, set=second) as deployment:
        deployment.up()
        running = pids(deployment)

        def refused(message, error=fleet.Refused):
            with pytest.raises(error, match=message):
                deployment.rollback()
            assert pids(deployment) == running and listed() == "1+ 2+*"

        monkeypatch.setenv("THE_KEY", "sk-another")
        refused("not the one that revision 1 was launched with", fleet.BadInput)
        monkeypatch.setenv("THE_KEY", "sk-first")

        host.run("mv /weights/model /weights/moved")
        refused(r"(?s)no longer has the weights.*/weights/model does not exist")
        host.run("mkdir /weights/model")
        refused("has no config.json")
        host.run("rmdir /weights/model; mv /weights/moved /weights/model")

        stranger = host.spawn("exec python3 -m http.server 8001")
        wait_for(lambda: ":8001" in host.out("ss -ltn"), "the stranger")
        refused("port 8001 on a, where another program listens")
        host.kill(stranger)

        with fleet.load(path, name="theirs", set=["roles.serve.port=8003"]) as theirs:
            theirs.up()
            refused("chips 0-1 on a, which theirs of")
            theirs.down()
        assert deployment.rollback().endpoint.endswith(":8001")
    assert not host.run(["grep", "-r", "sk-first", "/var/tmp"], check=False).stdout


@pytest.mark.slow
def test_verify_false_is_ready_but_not_verified_until_an_up_proves_it(lab):
    path = engines(lab, "a")

    def marks():
        return [(one["ready"], one["verified"]) for one in document(lab, "history")["revisions"]]

    lab.fleet("up", path, "--set", "verify=false")
    assert marks() == [(True, False)]
    lab.fleet("up", path)
    assert marks() == [(True, True)]
    lab.fleet("up", path, "--set", "env.A=1", "--set", "verify.expect=never said", expect=1)
    assert marks() == [(True, True), (False, False)]
    lab.fleet("rollback")
    assert marks() == [(True, True), (False, False), (True, True)]


@pytest.mark.slow
def test_after_down_it_goes_to_what_ran_last_and_alerts_stay_as_they_are(lab):
    host = lab.add("a")
    up(lab, {"web": web("one")})
    up(lab, {"web": web("two")}, alerts={"url_env": "THE_HOOK", "format": "json"})
    lab.fleet("down")
    rollback()
    assert serving(host) == ["two"] and listed() == "1+ 2+*"
    rollback()
    assert serving(host) == ["one"] and "THE_HOOK" in lab.fleet("show").stdout
    up(lab, {"web": web("one")})
    rollback(2)
    assert serving(host) == ["two"] and "alerts" not in lab.fleet("show").stdout


def test_a_revision_from_a_later_release_is_refused_and_left_as_it_is(lab):
    host = lab.add("a")
    up(lab, {"web": web("one")})
    host.write(f"{FOLDER}/2.json", newer := '{"format": 99}')
    with pytest.raises(fleet.FleetError, match="upgrade fleet"):
        up(lab, {"web": web("two")})
    assert host.read(f"{FOLDER}/2.json") == newer and serving(host) == ["one"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_behind_a_gateway_a_rollback_drops_nothing(service):  # noqa: F811
    """On simulated hosts."""
    with service(gateway={"drain": "77s"}) as (load, endpoint), Load(endpoint, clients=4) as clients:

        def marks():
            return " ".join(f"{one.revision}{'+' * one.verified}{'*' * one.current}" for one in load().history())

        load(FLAG).up()
        with pytest.raises(fleet.Failed, match="put back"):
            load(FLAG, "roles.decode.env.FLEET_SIM_FAIL=always").up()
        assert marks() == "1+ 2+* 3"
        with clients.step("back from a flag"):
            load().rollback()
        assert marks() == "1+ 2+ 3 4+*" and load().plan() == [] and load().up().changed == 0

        smaller = ("roles.decode.hosts=[h1]", "roles.proxy.env.WORD=new")
        load(*smaller).up(only="decode")
        assert [(change.subject, change.action) for change in load().history()[-1].changes] == [("decode.0", "remove")]
        with clients.step("back from a removal"):
            load().rollback()
        assert marks() == "1+ 2+ 3 4+ 5+ 6+*" and load().plan() == [] and load().status().ready
    assert not clients.failures, clients.report()


def test_a_rollback_does_not_take_its_own_process_with_a_damaged_record_for_a_stranger(lab):
    host = lab.add("h1")
    up(lab, {"web": web("one")})
    up(lab, {"web": web("two")})
    host.run("truncate -s 0 /var/tmp/fleet-0/demo/web.0.0/*/attempt.json")
    rollback(1)
    assert serving(host) == ["one"]
