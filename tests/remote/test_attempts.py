"""The host side, run on this machine under a root of its own."""

import itertools
import json
import os
import subprocess
import time
import uuid

import pytest

from fleet.remote import containers, store
from fleet.remote.channel.calls import Problem
from fleet.remote.lifecycle import claims, control, procs, readiness, report, supervisor
from fleet.remote.lifecycle.attempt import attempts_of, latest, number_of
from fleet.remote.logs import reader
from fleet.ssh.bootstrap import sources_for
from tests.lab import wait_for


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_ROOT", str(tmp_path))
    yield tmp_path
    for name in ("one", "two"):
        control.stop(name, "a.0.0", grace=0)


def start(script, name="one", token=None, devices=()):
    spec = {"id": "a.0.0", "address": "127.0.0.1", "devices": list(devices), "ports": [], "gate": {"kind": "alive"}}
    code = {"supervisor": {"main": supervisor.__name__, "modules": sources_for(supervisor.main)}}
    return control.start(name, spec, {"launch.sh": script}, code, token or uuid.uuid4().hex, "tester", "")


def seen():
    return report.survey("one")["processes"][0]


def test_the_same_token_never_starts_twice():
    token = uuid.uuid4().hex
    assert start("exec sleep 60", token=token) == start("exec sleep 60", token=token) == {"attempt": 1}


def test_the_exit_is_recorded_after_the_last_words_and_orphans_are_swept():
    start("(setsid sleep 60 &); seq 100000; exit 3")
    assert wait_for(lambda: seen()["ending"], "its end")["status"] == 3
    assert reader.tail("one", "a.0.0", 1) == b"100000\n"
    wait_for(lambda: not seen()["alive"], "the sweep")


def test_a_claim_stands_exactly_as_long_as_its_process():
    start("exec sleep 60", devices=[0, 1])
    assert start("exec sleep 60", name="two", devices=[1, 2])["in_the_way"]["name"] == "one"
    control.stop("one", "a.0.0")
    assert start("exec sleep 60", name="two", devices=[1, 2]) == {"attempt": 1}
    assert [claim["devices"] for claim in claims.held()] == [[1, 2]]


def test_old_attempts_go_but_the_first_failure_stays():
    for _ in range(8):
        start("exit 1")
        wait_for(lambda: seen()["ending"], "its end")
    assert [number_of(folder) for folder in attempts_of("one", "a.0.0")] == [1, 4, 5, 6, 7, 8]


def test_another_boot_means_stopped_and_nothing_is_signalled():
    start("exec sleep 60")
    pid, attempt = wait_for(lambda: seen()["pid"], "its start"), latest("one", "a.0.0")
    store.write_record(attempt.path("attempt.json"), {**attempt.record, "boot": "another"})
    control.stop("one", "a.0.0")
    assert seen()["state"] == "stopped"
    os.kill(pid, 9)  # raises if it is gone


def test_a_folder_that_others_can_write_is_refused(root):
    top = store.user_dir()
    os.chmod(top, 0o777)
    with pytest.raises(PermissionError, match="not a private folder"):
        report.survey("one")
    os.chmod(top, 0o700)


def test_a_record_from_a_newer_fleet_is_refused_not_misread(root):
    (root / "new.json").write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(RuntimeError, match="upgrade fleet"):
        store.read_record(str(root / "new.json"))


def test_a_process_that_outlives_its_stop_is_never_stopped(monkeypatch):
    start("(setsid sleep 60 &); exec sleep 60")
    wait_for(lambda: len(seen()["pids"]) == 2, "its start")
    supervisors = procs.Table().carriers(procs.KEEPER, latest("one", "a.0.0").token)
    with monkeypatch.context() as patch:
        patch.setattr(procs, "send", lambda *_: None)  # as for a process that is stuck in the driver
        patch.setattr(procs, "KILL_WAIT", 0)
        with pytest.raises(RuntimeError, match="still has processes"):
            control.stop("one", "a.0.0", grace=0)
    os.kill(*supervisors, 9)
    wait_for(lambda: seen()["ending"], "the supervisor's end")
    assert (seen()["state"], len(seen()["pids"])) == ("failed", 2)
    control.stop("one", "a.0.0")
    assert (seen()["state"], seen()["pids"]) == ("stopped", [])


def test_failures_in_a_row_are_counted_and_deliberate_restarts_are_not():
    for _ in range(2):
        start("exit 1")
        wait_for(lambda: seen()["ending"], "its end")
    start("exec sleep 60")
    assert (seen()["attempt"], seen()["tries"]) == (3, 3)
    start("exec sleep 60")
    assert (seen()["attempt"], seen()["tries"]) == (4, 1)


def test_a_clock_that_is_set_back_gives_no_negative_times(monkeypatch):
    start("exec sleep 60")
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    assert 0 < seen()["age"] < 600
    control.stop("one", "a.0.0")
    assert seen()["ending"]["ago"] == 0


def test_an_error_in_a_survey_comes_out_as_itself(monkeypatch):
    def probe(*_):
        raise OSError("too many open files")

    start("exec sleep 60")
    monkeypatch.setattr(readiness, "probe", probe)
    with pytest.raises(OSError, match="too many open files"):
        seen()


def test_a_script_of_5_mb_is_read_exactly_and_leaves_the_rest_of_its_input():
    text = "权重 x\r\n" * 500_000
    stdin = containers.script_input(f"printf %s '{text}'; cat\n") + b"the key\n"
    done = subprocess.run(containers.RUN_SCRIPT, input=stdin, capture_output=True, env={"LC_ALL": "C.UTF-8"})
    assert done.stdout == text.encode() + b"the key\n"
    cut_short = subprocess.run(containers.RUN_SCRIPT, input=b"99\necho half", capture_output=True)
    assert (cut_short.returncode, cut_short.stdout) == (1, b"")


def test_a_launch_does_not_wait_for_a_process_that_cannot_be_probed(monkeypatch):
    def watch():
        return list(itertools.islice(readiness.watch("one", "a.0.0", {"milestones": []}), 200))

    start("sleep 60")
    monkeypatch.setattr(readiness, "probe", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        watch()
    with open(latest("one", "a.0.0").path("attempt.json"), "w") as record:
        record.write("garbled")
    with pytest.raises(Problem, match="is damaged"):
        watch()
    assert seen()["why"] == "its record is damaged"
