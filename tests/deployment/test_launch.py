"""Launching over real sshd."""

import json

import pytest

import fleet
from tests.deployment.servers import SERVER, document, inventory, pids, server, states, wait_until_idle
from tests.lab import wait_for


def texts(deployment, *target, **options):
    return [line.text for line in deployment.logs(*target, **options)]


def test_a_second_up_changes_nothing_and_down_leaves_nothing(lab):
    hosts = lab.add_all(2)
    path = inventory(lab, {"a": server(8001), "b": server(8002, hosts=["h2"])})
    assert document(lab, "up", path)["changed"] == 2
    with fleet.load(path) as deployment:
        before = pids(deployment)
        assert deployment.up().changed == 0
        assert pids(deployment) == before and all(before.values())
        assert deployment.down().stopped == 2
        assert states(deployment) == {"a": "stopped", "b": "stopped"}
        assert texts(deployment, "b") == ["serving"]
    wait_until_idle(*hosts)
    assert lab.fleet("down").stdout == "Nothing is up.\n"


def test_a_process_that_fails_once_is_retried_and_its_first_log_is_kept(lab):
    lab.add("h1")
    once = "[ -e /tmp/tried ] || { touch /tmp/tried; echo first try; exit 1; }"
    with fleet.load(inventory(lab, {"a": server(8001, before=once)})) as deployment:
        deployment.up()
        assert deployment.status().processes[0].attempts == 2
        assert texts(deployment, previous=True) == ["first try"]


def test_a_failure_stops_its_own_instance_only_and_the_next_up_starts_only_that(lab):
    h1, _ = lab.add_all(2)
    broken = 'if [ "$(hostname)" = h1 ] && [ ! -e /tmp/mended ]; then sleep 1; echo "[bold]no luck"; exit 7; fi'
    pair = server(8002, before=broken, hosts=["h1", "h2"], hosts_per_instance=2, retries=1, after=["good"])
    path = inventory(lab, {"good": server(8001), "pair": pair})
    failed = lab.fleet("up", path, expect=1)
    assert "[bold]no luck" in failed.stdout + failed.stderr
    assert "exited with status 7" in failed.stderr and "attempt 2 of 2" in failed.stderr
    with fleet.load(path) as deployment:
        assert [process.state for process in deployment.status().processes] == ["ready", "failed", "stopped"]
        good = pids(deployment)["good", 0, 0]
        h1.write("/tmp/mended", "")
        assert deployment.up().changed == 2
        assert pids(deployment)["good", 0, 0] == good


def test_a_certain_failure_is_not_retried(lab):
    lab.add("h1")
    missing = {"command": ["python3", "-c", "import no_such_module"], "ready": {"log": "never"}}
    with fleet.load(inventory(lab, {"a": missing})) as deployment:
        with pytest.raises(fleet.Failed, match="attempt 1 of 3, not retried") as caught:
            deployment.up()
        assert "No module named 'no_such_module'" in caught.value.evidence
        assert "no_such_module" in deployment.diagnose().cause.line


def test_a_stale_server_that_shares_the_port_is_not_taken_for_ours(lab):
    host = lab.add("h1")
    host.write("/tmp/stale.py", SERVER)
    # It starts after the preflight check has looked.
    path = inventory(lab, {"a": server(8001, before="touch /tmp/began; sleep 60")})
    host.spawn("until [ -e /tmp/began ]; do sleep 0.05; done; exec python3 /tmp/stale.py 8001")
    assert "port 8001 is held by a process that fleet did not start" in lab.fleet("up", path, expect=1).stderr
    assert document(lab, "diagnose", expect=1)["cause"]["kind"] == "port-in-use"
    lab.fleet("down")
    assert host.processes("stale.py")


def test_down_ends_a_hidden_descendant_and_spares_every_neighbour(lab):
    host = lab.add("h1")
    stray = "(setsid env -i bash -c 'trap \"\" TERM; exec -a renamed sleep 999' &)"
    bystander = host.spawn("exec python3 -c 'import time; time.sleep(999)'")
    with (
        fleet.load(inventory(lab, {"a": server(8001, before=stray)})) as ours,
        fleet.load(inventory(lab, {"a": server(8002)}, name="other")) as other,
    ):
        ours.up()
        other.up()
        assert host.processes("renamed 999")
        assert "several deployments are up" in lab.fleet("down", expect=2).stderr
        ours.down()
        assert not host.processes("renamed 999")
        assert host.alive(bystander) and other.status().ready


def test_after_waits_for_readiness_and_down_goes_in_reverse(lab):
    host = lab.add("h1")

    def role(name, **keys):
        body = f"trap 'echo stop {name} >>/tmp/order; exit' TERM; sleep 0.3; echo up {name} | tee -a /tmp/order"
        return {"command": ["bash", "-c", f"{body}; sleep 999 & wait"], "ready": {"log": "^up"}, **keys}

    with fleet.load(inventory(lab, {"late": role("late", after=["early"]), "early": role("early")})) as deployment:
        deployment.up()
        deployment.down()
    assert host.read("/tmp/order").split("\n") == ["up early", "up late", "stop late", "stop early", ""]


def test_a_timeout_leaves_it_running_unless_asked_otherwise(lab):
    host = lab.add("h1")
    path = inventory(lab, {"a": server(8001, before="sleep 999")})
    assert "not ready after" in lab.fleet("up", path, "--timeout", "0.5", expect=1).stderr
    assert document(lab, "status", expect=1)["processes"][0]["state"] == "starting"
    lab.fleet("up", path, "--timeout", "0.5", "--down-on-failure", expect=1)
    wait_until_idle(host)


def test_ctrl_c_leaves_the_launch_going_and_status_sees_it_finish(lab):
    host = lab.add("h1")
    path = inventory(lab, {"a": server(8001, before="touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done")})
    up = lab.start_fleet("up", path)
    wait_for(host.path("/tmp/began").exists, "the launch")
    assert "is locked on h1" in lab.fleet("up", path, expect=3).stderr
    up.send_signal(2)
    assert up.wait() == 130
    host.write("/tmp/go", "")
    with fleet.load(path) as deployment:
        wait_for(lambda: deployment.status().ready, "readiness")
        assert deployment.up().changed == 0


def test_users_text_reaches_the_process_as_text(lab):
    host = lab.add("h1")
    words = ["a b", "'\"", "$(touch /tmp/ran)", "`touch /tmp/ran`", "two\nlines", "你好", "", "$HOME"]
    script = "import json, os, sys, time; print(json.dumps([sys.argv[1:], os.environ['X']])); time.sleep(999)"
    role = {"command": ["python3", "-c", script, *words], "env": {"X": "'你 $(id)\n\""}, "ready": {"log": "lines"}}
    with fleet.load(inventory(lab, {"a": role})) as deployment:
        deployment.up()
        assert json.loads(texts(deployment)[0]) == [words, "'你 $(id)\n\""]
    assert not host.path("/tmp/ran").exists()


def test_following_logs_goes_on_after_a_lost_connection_and_into_the_next_attempt(lab):
    host = lab.add("h1")
    count = {"command": ["bash", "-c", "for n in $(seq 40); do echo $n; sleep 0.02; done; sleep 999"]}
    path = inventory(lab, {"a": {**count, "ready": {"log": "^1$"}}})
    with fleet.load(path) as deployment, fleet.load(path) as other:
        deployment.up()
        lines = (line.text for line in deployment.logs(follow=True))
        seen = [next(lines) for _ in range(5)]
        host.kill_ssh()
        seen += [next(lines) for _ in range(35)]
        assert seen == [str(n) for n in range(1, 41)]
        other.restart("a")
        assert [next(lines), next(lines)] == ["[fleet: attempt 2]", "1"]
        assert texts(other, previous=True, lines=2, grep="^2") == ["28", "29"]


def test_following_into_a_pipe_ends_with_its_reader(lab):
    lab.add("h1")
    lab.fleet("up", inventory(lab, {"a": server(8001)}))
    follower = lab.start_fleet("logs", "-f")
    assert follower.stdout.readline() == "a | serving\n"
    follower.stdout.close()
    assert follower.wait() == 0
