"""A helper in another interpreter, behind the host's helper and a script."""

import shlex
import signal
import time

import pytest

from fleet.errors import Unreachable
from fleet.remote.channel import frames
from fleet.remote.containers import Location
from fleet.ssh import Pool
from fleet.ssh.errors import InterpreterEnded, RemoteProblem
from fleet.ssh.inner import Interpreter, python_arguments
from tests.lab import BASE_IMAGE, wait_for
from tests.ssh import sample, sample_job
from tests.ssh.support import STUBBORN, target

IN_CONTAINERS = {
    "image": Location(image=BASE_IMAGE, options=["--rm", "--network=none", "--name=job"]),
    "existing": Location(container="box"),
}


def python(before="", location=None, **options):
    script = f"{before}\nexec python3 {shlex.join(python_arguments(**options))}"
    return Interpreter(location or Location(), script)


@pytest.fixture(scope="module")
def host(module_lab):
    return module_lab.add(sshd="MaxSessions 1")


@pytest.fixture(scope="module")
def docker_host(module_lab):
    host = module_lab.add("d", docker=True)
    host.load_image()
    host.docker("run", "--detach", "--name=box", "--network=none", "--init", BASE_IMAGE, "sleep", "infinity")
    return host


@pytest.fixture
def link(host):
    with Pool({"h": target(host)}) as pool:
        yield pool.link("h")


def test_calls_run_in_the_main_thread_with_site_packages_and_need_no_second_session(link):
    with link.inside(python("cd /tmp")) as inner:
        assert inner.call(sample_job.about) == {"main": True, "site": True, "cwd": "/", "finds_cwd": False}
        assert inner.call(sample.echo, data=bytes(5_000_000)) == {"data": bytes(5_000_000)}
    with link.inside(python("cd /tmp", keep_workdir=True)) as inner:
        assert inner.call(sample_job.about) == {"main": True, "site": True, "cwd": "/tmp", "finds_cwd": True}


def test_what_scripts_and_functions_print_is_logged_and_leaves_the_channel_whole(link):
    lines = []
    noisy = "echo welcome; (while echo background; do sleep 0.01; done) &"
    with link.inside(python(noisy), on_line=lines.append) as inner:
        for _ in range(5):
            assert inner.call(sample_job.chatter) == 0
    assert {"welcome", "background", "from print", "from a child"} <= set(lines)


def test_variables_are_on_no_command_line(link, host):
    with link.inside(python(), env={"TOKEN": "hunter2"}) as inner:
        assert inner.call(sample_job.variable, "TOKEN") == "hunter2"
        assert host.processes("os.dup2") and not host.processes("hunter2")


def test_notes_and_questions_reach_the_listener_and_a_problem_keeps_its_advice(link):
    heard = []

    def hear(note):
        heard.append(note)
        return note * 2

    with link.inside(python(), on_note=hear) as inner:
        assert inner.call(sample_job.converse) == b"\0\xff\0\xff"
        with pytest.raises(RemoteProblem, match=r"^h: it is in use") as caught:
            inner.call(sample_job.refuse)
    assert heard == ["hello", b"\0\xff"]
    assert (caught.value.fix, caught.value.refused) == ("Stop it.", True)


@pytest.mark.parametrize(
    ("before", "function", "timeout", "rc", "output"),
    [
        ("echo no such file; exit 78", sample_job.about, None, 78, "no such file\n"),
        ("", sample_job.crash, None, 137, "last words"),
        ("sleep 9881", sample_job.about, 0.5, 124, "bash: timed out after 0.5 s\n"),
        ("", sample_job.keep_the_interpreter, 2, 124, "bash: timed out after 2 s\n"),
    ],
)
def test_an_interpreter_that_ends_says_how_and_leaves_the_link_good(link, host, before, function, timeout, rc, output):
    with pytest.raises(InterpreterEnded) as caught, link.inside(python(before), timeout=timeout) as inner:
        inner.call(function)
    assert (caught.value.rc, caught.value.output) == (rc, output)
    assert link.run(["true"]).rc == 0
    assert not host.processes("os.dup2") and not host.processes("sleep 9881")


def interrupt_a_stubborn_command(host, location, ending):
    """Returns the job's secret folder."""
    notes = []
    with Pool({"h": target(host)}) as pool:
        link = pool.link("h")
        helper = link.call(sample.about)["pid"]

        def hear(note):
            notes.append(note)
            if note != {"log": b"started\n"}:
                return
            if ending == "interrupt":
                raise KeyboardInterrupt
            host.kill(helper, sig=signal.SIGKILL if ending == "killed helper" else signal.SIGHUP)

        expected = KeyboardInterrupt if ending == "interrupt" else (Unreachable, InterpreterEnded)
        with pytest.raises(expected), link.inside(python(location=location), on_note=hear) as inner:
            inner.call(sample_job.work, STUBBORN)
        wait_for(lambda: not host.processes("sleep 9871") and not host.processes("os.dup2"), "the job to end")
    return notes[0]


@pytest.mark.parametrize("ending", ["interrupt", "hang-up", "killed helper"])
def test_nothing_outlives_the_call(host, ending):
    assert not host.path(interrupt_a_stubborn_command(host, Location(), ending)).exists()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["interrupt", "killed helper"])
@pytest.mark.parametrize("place", IN_CONTAINERS)
def test_nothing_outlives_the_call_in_a_container(docker_host, place, ending):
    interrupt_a_stubborn_command(docker_host, IN_CONTAINERS[place], ending)
    wait_for(lambda: docker_host.docker("ps", "--all", "--format={{.Names}}") == "box", "the container to go")


@pytest.mark.slow
@pytest.mark.parametrize("place", IN_CONTAINERS)
def test_an_import_that_never_ends_is_ended_in_a_container(docker_host, place):
    with Pool({"h": target(docker_host)}) as pool:
        notes = []
        inner = pool.link("h").inside(python(location=IN_CONTAINERS[place]), timeout=8, on_note=notes.append)
        with pytest.raises(InterpreterEnded), inner:
            inner.call(sample_job.keep_the_interpreter)
    assert notes == ["started"]
    wait_for(lambda: not docker_host.processes("os.dup2"), "the interpreter to end")
    wait_for(lambda: docker_host.docker("ps", "--all", "--format={{.Names}}") == "box", "the container to go")


@pytest.mark.slow
def test_a_long_pause_of_the_container_is_not_silence(docker_host):
    with Pool({"h": target(docker_host)}) as pool:
        with pool.link("h").inside(python(location=IN_CONTAINERS["image"])) as inner:
            pid = inner.call(sample.about)["pid"]
            paused = [process.pid for process in docker_host.processes("os.dup2")]
            docker_host.kill(*paused, sig=signal.SIGSTOP)
            time.sleep(frames.SILENCE_SECONDS + 3)
            docker_host.kill(*paused, sig=signal.SIGCONT)
            assert inner.call(sample.about)["pid"] == pid
        assert docker_host.docker("ps", "--all", "--format={{.Names}}") == "box"
