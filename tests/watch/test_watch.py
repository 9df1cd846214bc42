"""The watcher on small real servers, over real sshd."""

import json
import signal
import subprocess

import pytest

import fleet
from fleet import assets
from fleet.deployment import watch as watch_verb
from fleet.lifecycle.heal import hangs, heartbeat, rounds, triage
from tests.deployment.servers import document, inventory, pids, server, states
from tests.lab import wait_for
from tests.watch.support import TOKEN, kill, mock_hook, said

ALERTS = {"url_env": "HOOK"}
WAIT_FOR_GO = "while [ -e /tmp/hold ]; do sleep 0.05; done"


@pytest.fixture
def hook(lab, monkeypatch):
    with mock_hook() as made:
        monkeypatch.setenv("HOOK", made.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield made


@pytest.fixture
def no_back_off(monkeypatch):
    monkeypatch.setattr(triage, "BACK_OFF_SECONDS", (0, 0, 0))


def test_once_mends_from_what_is_stored_and_leaves_alone_what_down_stopped(lab):
    host = lab.add("h1")
    path = inventory(lab, {"a": server(8001, before='echo "word: $WORD"'), "b": server(8002)})
    with fleet.load(path, set=["roles.a.env.WORD=kept"]) as deployment:
        deployment.up()
        path.write_text("not: [an inventory")
        assert deployment.status().watcher is None
        assert deployment.watch(once=True) == fleet.Watched([])
        assert not deployment.status().watcher.alive  # one run is no schedule
        before = pids(deployment)
        kill(host, deployment, "a")
        done = lab.fleet("watch", "--once")
        assert "a.0 on h1 was killed by SIGKILL" in done.stdout and "a.0 is well again" in done.stdout
        assert states(deployment) == {"a": "ready", "b": "ready"} and pids(deployment)["b", 0, 0] == before["b", 0, 0]
        assert deployment.status().watcher.alive
        assert "word: kept" in [line.text for line in deployment.logs("a")]
        deployment.down()
        assert deployment.watch(once=True) == fleet.Watched([], down=True)
        assert states(deployment) == {"a": "stopped", "b": "stopped"}


def test_it_backs_off_gives_up_with_one_alert_and_starts_afresh_after_up(lab, hook, monkeypatch):
    host = lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001)}, alerts=ALERTS)) as deployment:
        deployment.up()
        monkeypatch.setattr(triage, "BACK_OFF_SECONDS", (0, 1000, 1000))
        kill(host, deployment, "a")
        hook.status = 500
        assert deployment.watch(once=True).mended == ["a.0"]
        hook.status = 200
        kill(host, deployment, "a")
        assert "The next restart is in" in deployment.watch(once=True).problems[0]
        late = hook.texts()
        assert len(late) == 2 and "Evidence: h1:/var/tmp/" in late[0] and late[1] == "fleet demo: a.0 is well again."

        monkeypatch.setattr(triage, "BACK_OFF_SECONDS", (0, 0, 0))
        for _ in range(2):
            assert deployment.watch(once=True).mended == ["a.0"]
            kill(host, deployment, "a")
        hook.texts()
        for _ in range(2):
            (assets.home() / "watch/demo.json").unlink()  # the hosts remember
            assert "restarted 3 times within an hour" in deployment.watch(once=True).problems[0]
        (text,) = hook.texts()
        assert "has given up" in text and "has given up" in deployment.status().watcher.problems[0]

        deployment.up()
        assert deployment.watch(once=True) == fleet.Watched([])
        assert hook.texts() == ["fleet demo: a.0 is well again."]
        kill(host, deployment, "a")
        assert deployment.watch(once=True).mended == ["a.0"]
        assert not host.out(f"grep -rl {TOKEN} /var/tmp || true")
        assert subprocess.run(["grep", "-rq", TOKEN, assets.home()]).returncode == 1

        monkeypatch.delenv("HOOK")
        with pytest.raises(fleet.BadInput, match="HOOK, which is not set"):
            deployment.watch()
        assert "cannot do its work" in deployment.status().watcher.problems[0]
        kill(host, deployment, "a")
        watched = deployment.watch(once=True)  # for cron, this is not the start
        assert watched.mended == ["a.0"] and watched.problems[0].startswith("No alerts are sent")


def test_a_launch_that_never_worked_is_left_and_a_certain_cause_is_tried_once(lab, no_back_off):
    host = lab.add("h1")
    broken = "if [ -e /tmp/broken ]; then echo 'SyntaxError: invalid syntax'; exit 1; fi"
    host.write("/tmp/broken", "")
    with fleet.load(inventory(lab, {"a": server(8001, before=broken)})) as deployment:
        with pytest.raises(fleet.Failed):
            deployment.up()
        host.run("rm /tmp/broken")
        assert "never worked" in deployment.watch(once=True).problems[0]
        assert states(deployment) == {"a": "failed"}

        deployment.up()
        host.write("/tmp/broken", "")
        kill(host, deployment, "a")
        watched, alerts = said(deployment)
        assert "SyntaxError" in alerts[-1] and "would fail the same way" in alerts[-1] and watched.mended == []
        host.run("rm /tmp/broken")
        assert said(deployment) == (watched, [])


def test_it_keeps_off_a_colleague_s_port_and_deployment(lab, monkeypatch):
    host = lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001), "b": server(8002)})) as deployment:
        deployment.up()
        kill(host, deployment, "a")
        kill(host, deployment, "b")
        host.spawn("exec python3 -m http.server 8001")
        wait_for(lambda: host.out("ss -Hltn sport = :8001"), "the colleague's server")
        with monkeypatch.context() as patch:
            patch.setenv("FLEET_OWNER", "colleague")
            with pytest.raises(fleet.Refused, match="you are colleague"):
                deployment.watch()
        watched = deployment.watch(once=True)
        assert watched.mended == ["b.0"] and "port 8001 on h1 is held" in watched.problems[0]
        assert deployment.status().processes[0].attempts == 1


@pytest.mark.slow
def test_people_and_watchers_take_turns_and_a_killed_repair_is_finished(lab):
    host = lab.add("h1")
    path = inventory(lab, {"a": server(8001, before=WAIT_FOR_GO)})
    with fleet.load(path) as deployment:
        host.write("/tmp/hold", "")
        up = lab.start_fleet("up", path)
        wait_for(lambda: host.processes("/tmp/hold"), "the launch")
        assert "is changing demo, so this round is skipped" in lab.fleet("watch", "--once", expect=3).stderr
        host.run("rm /tmp/hold")
        assert up.wait(60) == 0

        host.write("/tmp/hold", "")
        kill(host, deployment, "a")
        first = lab.start_fleet("watch", "--once")
        wait_for(lambda: states(deployment) == {"a": "starting"}, "the repair")
        assert "fleet watch (" in lab.fleet("up", path, expect=3).stderr
        assert "another watcher" in lab.fleet("watch", "--once", expect=3).stderr
        shown = lab.fleet("status", expect=1).stdout
        assert "watcher: alive" in shown and "Mending it" in shown

        first.kill()
        lock = "/var/tmp/fleet-0/demo/lock"
        host.run(f"flock {lock} flock /var/tmp/fleet-0/demo/.watch/lock true")
        pid, holder = pids(deployment), host.read(lock)
        second = lab.start_fleet("watch", "--once", "--json")
        wait_for(lambda: host.read(lock) != holder, "it to wait for the start")
        host.run("rm /tmp/hold")
        assert json.loads(second.communicate(timeout=60)[0])["mended"] == ["a.0"] and second.returncode == 0
        assert pids(deployment) == pid


@pytest.mark.slow
def test_an_unreachable_host_is_only_announced_and_a_reboot_is_mended_with_its_tuning(lab, hook, no_back_off):
    h1, h2 = lab.add_all(2)
    roles = {"a": server(8001), "b": server(8002, hosts=["h2"])}
    with fleet.load(inventory(lab, roles, alerts=ALERTS, tuning={"sysctl": {"vm.swappiness": "7"}})) as deployment:
        deployment.up()
        tuned = h2.tuning()
        h2.power_off()
        for _ in range(2):
            assert document(lab, "watch", "--once", expect=4)["unreachable"] == ["h2"]
        (text,) = hook.texts()
        assert text.startswith("fleet demo: h2: ")
        kill(h1, deployment, "a")
        assert deployment.watch(once=True).mended == ["a.0"]
        assert hook.texts()[-1].startswith("fleet demo: a.0 is ready again. The proof")

        h1.power_off()
        (assets.home() / "deployments/demo.json").unlink()  # as on a machine that only watches
        for _ in range(2):
            assert sorted(deployment.watch(once=True).unreachable) == ["h1", "h2"]
        assert len(hook.texts()) == 1

        h1.boot(), h2.boot()
        assert h2.tuning() != tuned
        assert deployment.watch(once=True) == fleet.Watched(["a.0", "b.0"])
        assert h2.tuning() == tuned
        assert {"fleet demo: h1 answers again.", "fleet demo: h2 answers again."} <= set(hook.texts())


@pytest.mark.slow
def test_nothing_is_mended_after_a_down_that_did_not_reach_every_host(lab):
    _, h2 = lab.add_all(2)
    with fleet.load(inventory(lab, {"a": server(8001), "b": server(8002, hosts=["h2"])})) as deployment:
        deployment.up()
        h2.power_off()
        lab.fleet("down", expect=4)
        h2.boot()
        assert "A command has stopped a.0, and did not finish" in deployment.watch(once=True).problems[0]
        assert states(deployment) == {"a": "stopped", "b": "stopped"}


@pytest.mark.slow
def test_nothing_is_mended_while_what_runs_differs_from_the_record(lab):
    host = lab.add("h1")
    lab.fleet("up", inventory(lab, {"a": server(8001, "old"), "b": server(8002)}))
    hook = lab.folder / "fail.yaml"
    hook.write_text("- {hosts: all, gather_facts: false, tasks: [command: 'false']}\n")
    path = inventory(lab, {"a": server(8001, "new"), "b": server(8002)}, hooks={"before_launch": [str(hook)]})
    lab.fleet("up", path, expect=1)
    with fleet.load(path) as deployment:
        kill(host, deployment, "b")
        before = pids(deployment)
        assert "a.0 does not run as recorded" in deployment.watch(once=True).problems[0]
        assert pids(deployment) == before


def test_the_loop_outlives_any_error_and_status_sees_it_end(lab, monkeypatch):
    host = lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001)})) as deployment:
        deployment.up()
        kill(host, deployment, "a")
        errors, run = [KeyboardInterrupt(), None, fleet.Unreachable("gone"), KeyError("bug")], rounds.Round.run

        def troubled(*args, **named):
            if error := errors.pop():
                raise error
            return run(*args, **named)

        monkeypatch.setattr(rounds.Round, "run", troubled)
        monkeypatch.setattr(watch_verb, "ROUND_SECONDS", 0)
        events = []
        with pytest.raises(KeyboardInterrupt):
            deployment.watch(on_event=events.append)
        assert "This round failed: KeyError('bug')" in [event.text for event in events]
        monkeypatch.setattr(heartbeat, "SLACK_SECONDS", 0)
        wait_for(lambda: not deployment.status().watcher.alive, "the heartbeat to lapse")
        assert states(deployment) == {"a": "ready"}


@pytest.mark.slow
def test_a_stopped_helper_or_a_short_pause_restarts_nothing_and_a_frozen_server_is_mended(lab, monkeypatch):
    monkeypatch.setattr(hangs, "FROZEN_SECONDS", 3)
    host = lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001, before="sleep 987 &")})) as deployment:
        deployment.up()
        pid = pids(deployment)["a", 0, 0]
        (helper,) = [process.pid for process in host.processes() if process.command.strip() == "sleep 987"]
        host.kill(helper, sig=signal.SIGSTOP)
        assert deployment.watch(once=True) == fleet.Watched([])
        host.kill(helper, sig=signal.SIGCONT)

        def thawing(*args, take=hangs.take_pulses):
            pulses = take(*args)
            host.kill(pid, sig=signal.SIGCONT)
            return pulses

        host.kill(pid, sig=signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(hangs, "take_pulses", thawing)
            assert deployment.watch(once=True) == fleet.Watched([])

        host.kill(pid, sig=signal.SIGSTOP)
        watched, alerts = said(deployment)
        assert watched == fleet.Watched(["a.0"]) and f"a signal has stopped python3 (pid {pid})" in alerts[0]


@pytest.mark.slow
def test_a_repair_that_sticks_while_loading_is_restarted(lab, no_back_off):
    host = lab.add("h1")
    role = server(8001, before="if rm /tmp/stick; then sleep 600; fi", ready={"http": "/", "timeout": 5})
    with fleet.load(inventory(lab, {"a": role})) as deployment:
        deployment.up()
        host.write("/tmp/stick", "")
        kill(host, deployment, "a")
        assert deployment.watch(once=True).mended == []
        assert deployment.watch(once=True) == fleet.Watched(["a.0"])


@pytest.mark.slow
def test_what_a_failed_or_partial_up_never_started_is_not_started(lab):
    host = lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001, "old"), "b": server(8002)})) as deployment:
        deployment.up(only="a")
        watched = deployment.watch(once=True)
        assert watched.mended == [] and "b.0 on h1 has not been started" in watched.problems[0]
        assert said(deployment) == (watched, [])
        kill(host, deployment, "a")
    hook = lab.folder / "fail.yaml"
    hook.write_text("- {hosts: all, gather_facts: false, tasks: [command: 'false']}\n")
    with fleet.load(inventory(lab, {"a": server(8001, "new")}, hooks={"before_launch": [str(hook)]})) as deployment:
        with pytest.raises(fleet.Failed):
            deployment.up()
        assert "never worked" in deployment.watch(once=True).problems[0]
        assert states(deployment) == {"a": "failed"}
