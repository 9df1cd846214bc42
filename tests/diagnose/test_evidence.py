"""Endings, errors that must recur, Docker's refusals, and awkward files. The logs here are composed for the tests."""

import gzip
import json
import re
import subprocess
import sys

import pytest

from fleet.diagnose import Ending, diagnose, write_bundle
from tests.diagnose.test_diagnose import cause_of, fleet, log, members

READY = b"INFO:     Application startup complete.\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "/src/a.py", line 3, in <module>\n    import b\n'
KILLED = Ending("The process was killed by SIGKILL after 9 s", "killed", 5)
EXITED = Ending("The process exited with status 0 after 9 s", "ended", 5)
CRASHED = Ending("The process exited with status 139 (SIGSEGV) after 9 s", "died", 5)
OUT_OF_MEMORY = Ending("kernel: Out of memory: Killed process 7 (python)", "out of memory", 5)


@pytest.mark.parametrize(
    ("text", "ending", "kind"),
    [
        (READY, KILLED, "engine-killed"),
        (READY, EXITED, "engine-exited"),
        (READY, CRASHED, "engine-crashed"),
        (READY + f"{TRACEBACK}ValueError: a bad request\n".encode(), KILLED, "engine-killed"),
        (b"ERROR 01-02 03:04:05 [a.py:1] no luck\n" + b"INFO busy\n" * 20, CRASHED, "engine-crashed"),
        (log("real-enginecore-killed"), OUT_OF_MEMORY, "host-oom"),
        (log("33"), EXITED, "weights-corrupt"),
        (log("33"), KILLED, "weights-corrupt"),
        (READY + f"Scheduler hit an exception: {TRACEBACK}NameError: name 'x'\n".encode(), KILLED, "broken-code"),
    ],
    ids=range(9),
)
def test_an_ending_is_the_cause_unless_the_log_explains_it(text, ending, kind):
    cause = diagnose({"a": [text]}, {"a": ending}).cause
    assert cause.kind == kind and cause.advice


def test_a_kill_comes_before_what_the_survivors_log_but_not_before_an_earlier_death():
    logs = {"proxy": [f"{TRACEBACK}httpx.RemoteProtocolError: peer closed connection\n".encode()], "a": [READY]}
    found = diagnose(logs, {"a": KILLED})
    assert (found.cause.source, [each.source for each in found.fallout]) == ("a", ["proxy"])
    found = diagnose({"a": [READY], "b": [log("33")]}, {"a": KILLED, "b": Ending("It exited", "ended", 60)})
    assert found.cause.source == "b" and found.fallout[-1].line == KILLED.line


@pytest.mark.parametrize(
    "code",
    [
        "def f(:",
        "if 1:\nx = 1",
        "undefined",
        "raise ImportError('Please install it')",
        "import os; os.nothing",
        "def f(): pass\nf(new=1)",
        "def f(): pass\nf(1)",
        "def f(a): pass\nf()",
    ],
)
def test_a_mistake_in_code_would_recur(tmp_path, code):
    (tmp_path / "fork.py").write_text(code)
    done = subprocess.run([sys.executable, "-S", "-c", "import fork"], cwd=tmp_path, capture_output=True)
    cause = cause_of(done.stderr)
    assert cause.transient is False and "fork.py" in cause.where


@pytest.mark.parametrize(
    "text",
    [
        "ImportError: /lib/a.so: failed to map segment from shared object",
        "AttributeError: 'NoneType' object has no attribute 'rank'",
        "ImportError: optional\nINFO 01-02 03:04:05 [a.py:1] Starting to load model",
    ],
)
def test_an_error_that_may_not_recur_is_left_open(text):
    assert cause_of(TRACEBACK + text).transient is None


def test_a_mistake_that_the_server_outlived_is_no_failure():
    assert cause_of(READY + f'{TRACEBACK}NameError: x\nINFO: 1 - "POST /v1 HTTP/1.1" 200 OK\n'.encode()) is None


DAEMON = "docker: Error response from daemon: "
NOT_ON_PATH = "executable file not found in $PATH"


@pytest.mark.parametrize(
    ("text", "kind", "said"),
    [
        (TRACEBACK + "RuntimeError: can't start new thread", "cannot-start-thread", "clone3.*pids-limit"),
        (
            "OpenBLAS blas_thread_init: pthread_create failed for thread 1 of 4: Operation not permitted",
            "cannot-start-thread",
            "20.10.10",
        ),
        ("libgomp: Thread creation failed: Resource temporarily unavailable", "cannot-start-thread", "pids-limit"),
        ("unknown flag: --pull\nSee 'docker run --help'.", "bad-flag", "upgrade the host's Docker"),
        ('"--gpus" requires API version 1.40, but the Docker daemon API version is 1.39', "docker-too-old", "too old"),
        (f'{DAEMON}exec: "docker-init": {NOT_ON_PATH}.', "docker-init", "init program"),
        (f'Error: lookup init binary: exec: "catatonit": {NOT_ON_PATH}', "docker-init", "catatonit"),
        (f'{DAEMON}OCI runtime create failed: exec: "docker-runc": {NOT_ON_PATH}', "docker-runtime", "lacks"),
        (f"{DAEMON}Unknown runtime specified ascend.", "docker-runtime", "lacks"),
        (f"{DAEMON}invalid mode: rw,rw.", "docker", "refused"),
        ("sudo: docker: command not found", "docker", "not installed"),
        (
            f'{DAEMON}OCI runtime create failed: starting container process caused "exec: bash: {NOT_ON_PATH}"',
            "missing-program",
            "`image`",
        ),
    ],
)
def test_the_hosts_docker_is_not_mistaken_for_the_image(text, kind, said):
    cause = cause_of(text)
    assert cause.kind == kind and re.search(said, cause.advice)


def test_long_lines_and_progress_bars_keep_their_characters_and_one_number(tmp_path):
    text = "\r50%" * 100_000 + "\n" + "ValueError: " + "模型" * 100_000 + "\n"
    cause = cause_of(text)
    assert cause.number == 2 and set(cause.line.removeprefix("ValueError: ")) == set("模型")
    assert cause_of("模" * 300_000 + "\nValueError: x\n").number == 2
    write_bundle(tmp_path / "b.tgz", {"log": text})
    assert members(tmp_path / "b.tgz") == {"fleet-bundle/log": text}


PACKED = gzip.compress(log("33") + b"".join(b"%d\n" % n for n in range(9000)))


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [("-", PACKED, b""), ("/dev/stdin", PACKED[:-5000], b"cut short"), ("-", PACKED + b"junk", b"damaged")],
    ids=["whole", "cut", "damaged"],
)
def test_gzip_on_a_pipe_is_read_as_far_as_it_goes(tmp_path, name, data, said):
    done = fleet(name, "--json", "--bundle", tmp_path / "b.tgz", stdin=data)
    assert (done.returncode, json.loads(done.stdout)["cause"]["kind"]) == (1, "weights-corrupt")
    assert said in done.stderr and (b"could be read" in done.stderr) == bool(said)
    assert "SafetensorError" in list(members(tmp_path / "b.tgz").values())[1]


def test_gzip_with_nothing_to_read_is_bad_input():
    done = fleet("-", stdin=PACKED[:12])
    assert done.returncode == 2 and b"none of it can be read" in done.stderr
