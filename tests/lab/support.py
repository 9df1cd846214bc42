"""What the lab needs of this machine, and small tools that its parts share."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Read at import, before the tests move HOME.
CACHE = Path(
    os.environ.get("FLEET_TEST_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fleet-tests")
)
PACKAGES = "openssh-server openssh-client iproute2 sudo openssl python3-pip docker.io docker-registry"


def unavailable(reason):
    """Skips the test, but never in CI, where a skip would hide that nothing was tested."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require(*programs):
    if os.geteuid() != 0:
        unavailable("the lab needs root, to make namespaces")
    for program in ("sshd", "ssh-keygen", "ip", "unshare", "nsenter", "openssl", *programs):
        if not shutil.which(program, path=PATH):
            unavailable(f"the lab needs {program}: apt-get install {PACKAGES}")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, env={"PATH": PATH}).returncode:
        unavailable("the lab needs namespaces, which this machine refuses")


def run(*argv, stdin="", check=True, timeout=120, env=None):
    words = [str(word) for word in argv]
    done = subprocess.run(
        words,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
        env={"PATH": PATH, "LANG": "C.UTF-8", **(env or {})},
    )
    if check and done.returncode:
        raise AssertionError(f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def hold(*argv):
    """Starts a command that prints `ready` and then lives until its input closes, as it does when we die."""
    words = [str(word) for word in argv]
    process = subprocess.Popen(
        words,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={"PATH": PATH},
        start_new_session=True,
    )
    said = b""
    for line in process.stdout:
        if line == b"ready\n":
            return process
        said += line
    release(process)
    raise AssertionError(f"{words} failed:\n{said.decode(errors='replace')}")


def release(process):
    process.stdin.close()
    process.stdout.close()
    process.wait(60)


def wait_for(condition, what="the condition", timeout=60, pause=0.03):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
    return value
