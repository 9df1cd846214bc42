"""Hosts that are alive and do not answer. A FIFO stands in for a hung file system, and the clock is turned by hand."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet.deployment.session import Session
from fleet.errors import Unreachable
from fleet.inventory import load_inventory
from fleet.remote.builtin import commands, copying
from fleet.remote.checks import inspect_model
from fleet.remote.lifecycle import control, readiness
from fleet.remote.prepare import mounts, weights
from fleet.ssh import Patience, Pool, RemoteError, waiting
from fleet.ssh.waiting import Stuck, Wait
from fleet.ssh.work import command, work_of
from tests.lab import wait_for
from tests.ssh import sample
from tests.ssh.support import is_free, target

SECRET = "hunter2"


class Clock:
    def __init__(self):
        self.now = 0

    def run_until(self, condition, step=5):
        def reached():
            self.now += step
            return condition()

        wait_for(reached, "the wait to move on")


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(waiting, "monotonic", lambda: clock.now)
    monkeypatch.setattr("fleet.ssh.link.TICK_SECONDS", 0.005)
    return clock


@pytest.fixture(scope="module")
def host(module_lab):
    host = module_lab.add("h")
    host.run("mkdir /tmp/model; mkfifo /tmp/model/config.json")
    return host


@pytest.fixture
def heard():
    return []


@pytest.fixture
def beside():
    """Runs a function in another thread."""
    threads = ThreadPoolExecutor()
    yield threads.submit
    threads.shutdown(wait=False)


@pytest.fixture
def pool(host, heard):
    with Pool({"h": target(host)}) as pool:
        pool.link("h")
        pool.patience.listener = heard.append
        yield pool


def course(clock, work, seconds, longest=None):
    """The seconds at which a wait speaks, and at which it gives up."""
    patience, spoke = Patience(), []
    patience.listener, patience.longest = lambda _: spoke.append(clock.now), longest
    wait = Wait(patience, "h", work)
    for clock.now in range(seconds):
        try:
            wait.check()
        except Stuck:
            return spoke, clock.now
    return spoke, None


@pytest.mark.parametrize(
    ("function", "arguments", "longest", "expected"),
    [
        (inspect_model.folder, {"path": "/m"}, None, ([25, 55], 90)),
        (sample.echo, {}, None, ([25, 55], 90)),
        (control.stop, {"process": "p"}, None, ([25, 55, 115, 235], 360)),
        (readiness.request, {"process": "p", "timeout": 600}, None, ([25, 55, 115, 235, 475], 690)),
        (commands.run, {"argv": ["make"]}, None, ([25, 55, 115, 235, 475, 775], None)),
        (commands.run, {"argv": ["make"]}, 600, ([25, 55, 115, 235, 475], 600)),
    ],
)
def test_when_a_wait_speaks_and_when_it_ends(clock, function, arguments, longest, expected):
    assert course(clock, work_of(function, arguments), 1000, longest) == expected


@pytest.mark.parametrize(
    ("function", "arguments", "doing"),
    [
        (commands.run, {"argv": [SECRET]}, "running the task's command"),
        (copying.put, {"dest": f"/etc/{SECRET}"}, "working on the task's files"),
        (
            readiness.request,
            {"process": "p.0.0", "path": f"/?key={SECRET}"},
            "waiting for an answer from p.0.0",
        ),
        (weights.inspect_folder, {"path": "/模型\x1b[2J"}, "looking at the weights in /模型"),
        (mounts.find_mountable, {"models": ["/a", "/b"]}, "looking at the paths to mount /a, /b"),
        (sample.echo, {"path": SECRET}, "running echo"),
    ],
)
def test_a_wait_is_named_without_secrets_or_scripts(function, arguments, doing):
    assert work_of(function, arguments).doing == doing


def test_a_command_is_named_by_its_program_and_outlasts_its_own_timeout(clock):
    assert command(["/bin/bash", "-c", SECRET]).doing == "running bash"
    assert command(["sudo", "-n", "docker", "run", f"--env=A={SECRET}"]).doing == "running docker run"
    assert course(clock, command(["bash"], timeout=300), 1000) == ([25, 55, 115, 235], 390)


def test_a_quick_call_is_reported_and_given_up(pool, heard, clock, beside, capfd):
    call = beside(pool.link("h").call, inspect_model.folder, path="/tmp/model")
    clock.run_until(lambda: heard)
    clock.run_until(call.done)
    assert (heard[0].kind, heard[0].host) == ("warning", "h")
    assert heard[0].text.startswith("h: still reading the model's files in /tmp/model, quiet for")
    with pytest.raises(Unreachable, match=r"(?s)^h: gave up reading .* /tmp/model after 90 s.*NFS.*again"):
        call.result()
    assert pool.link("h").run(["true"]).rc == 0  # `down` goes on with the other processes
    assert capfd.readouterr() == ("", "")


def test_a_tool_that_times_out_is_named_without_its_arguments(pool):
    with pytest.raises(RemoteError, match=r"(?s)^h: gave up running sh after 0 s.*docker ps") as caught:
        pool.link("h").call(sample.time_out, argv=["sh", "-c", f"exec sleep 9 # {SECRET}"])
    assert SECRET not in str(caught.value) + caught.value.reason


@pytest.mark.parametrize("way", ["run", "lines"])
def test_long_work_is_reported_and_not_cut_short(pool, host, heard, clock, beside, way):
    link, gate = pool.link("h"), f"/tmp/{way}"
    host.run(["mkfifo", gate])
    link.call(sample.hurry, ping=0.02)
    argv = ["sh", "-c", f"cat {gate}; cat >/dev/null # {SECRET}"]
    ways = {
        "run": lambda: link.run(argv).stdout == "done",
        "lines": lambda: next(link.lines(argv)) == {"out": b"done"},
    }
    work = beside(ways[way])
    clock.run_until(lambda: len(heard) >= 2, step=1000)
    host.run(f"printf done > {gate}")
    assert work.result(60)
    assert all(event.kind == "note" and event.text.startswith("h: still running sh, quiet for") for event in heard)


def test_following_is_silent_while_idle_and_reported_when_stuck(pool, host, heard, clock, beside, monkeypatch):
    restarts, restart = [], Wait.restart
    monkeypatch.setattr(Wait, "restart", lambda wait: restarts.append(restart(wait)))
    pool.link("h").call(sample.hurry, ping=0.02)
    item = beside(next, pool.link("h").stream(sample.idle_then_read, path="/tmp/later"))
    for _ in range(10):
        restarts.clear()
        wait_for(lambda: len(restarts) > 1, "a sign of life")
        clock.now += 20
    assert not heard and not item.done()
    host.run("mkfifo /tmp/later")
    clock.run_until(item.done)
    assert isinstance(item.exception(), Stuck)


def test_a_slow_reader_is_not_taken_for_a_quiet_host(pool, heard, clock):
    stream = pool.link("h").lines(["sh", "-c", "echo 1; sleep 0.3; echo 2"], timeout=60)
    assert next(stream) == {"out": b"1\n"}
    clock.now += 1000
    assert list(stream)[-1] == {"rc": 0} and not heard


def test_a_slow_login_is_reported(host, heard, clock, beside, dot_ssh):
    (dot_ssh / "config").write_text("ProxyCommand sleep 60\n")
    with Pool({"h": target(host)}) as pool:
        pool.patience.listener = heard.append
        beside(pool.link, "h")
        clock.run_until(lambda: heard)
    assert heard[0].text.startswith("h: still connecting and logging in")


def test_a_verb_that_gave_up_ends_the_call_and_frees_its_lock(host, module_lab, heard, clock, beside):
    path = module_lab.inventory()
    with contextlib.closing(Session("lab", load_inventory(path), path)) as session:
        session.listener = heard.append
        hosts = session.all_hosts()
        hosts.survey(lock_for="me")
        helper = hosts.pool.link("h").call(sample.about)["pid"]

        def verb():
            with session.changing(hosts):
                hosts.pool.link("h").call(inspect_model.folder, path="/tmp/model")

        assert not is_free(host, "/var/tmp/fleet-0/lab/lock")
        ended = beside(verb)
        clock.run_until(lambda: heard)
        clock.run_until(ended.done)
        assert isinstance(ended.exception(), Stuck)
        wait_for(lambda: not host.alive(helper), "the helper to go")
        assert is_free(host, "/var/tmp/fleet-0/lab/lock")
        assert not session.all_hosts().survey(lock_for="me").errors


def test_the_helper_ends_although_a_clean_up_hangs(pool, host):
    link = pool.link("h")
    link.call(sample.lock, path="/tmp/lock")
    link.call(sample.hurry, clean_up=0.1)
    link.call(sample.read_at_exit, path="/tmp/model/config.json")
    pool.close()
    wait_for(lambda: is_free(host, "/tmp/lock"), "the lock")


def test_the_helper_ends_although_a_thread_keeps_the_interpreter(pool, host):
    link = pool.link("h")
    link.call(sample.lock, path="/tmp/lock")
    link.call(sample.hurry, stuck=1)
    with pytest.raises(Unreachable):
        link.call(sample.keep_the_interpreter)
    wait_for(lambda: is_free(host, "/tmp/lock"), "the lock")
