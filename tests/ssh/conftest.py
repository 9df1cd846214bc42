import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from fleet.ssh import Pool
from tests.ssh.sshd import Sshd


def need(found, what):
    """Skip for want of something, except in CI, where everything must run."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


@contextlib.contextmanager
def running_sshd(*settings, **options):
    need(os.path.exists("/usr/sbin/sshd"), "openssh-server")
    need(os.getuid() == 0 and subprocess.run(["unshare", "-mpf", "true"]).returncode == 0, "root, for namespaces")
    folder = Path(tempfile.mkdtemp(prefix="fleet-sshd-", dir="/tmp"))  # other users must be able to reach it
    try:
        server = Sshd(folder, *settings, **options)
        try:
            yield server
        finally:
            server.stop()
    finally:
        shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def dot_ssh(tmp_path, monkeypatch):
    """An empty ~/.ssh, and no agent."""
    folder = tmp_path / "user" / ".ssh"
    folder.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.setenv("FLEET_HOME", str(tmp_path / "fleet-home"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return folder


@pytest.fixture(scope="module")
def sshd():
    """Shared by a module's tests, which leave it as it is."""
    with running_sshd("AllowTcpForwarding no") as server:
        yield server


@pytest.fixture
def make_sshd():
    with contextlib.ExitStack() as stack:
        yield lambda *settings, **options: stack.enter_context(running_sshd(*settings, **options))


@pytest.fixture
def pool(sshd):
    with Pool({"h": sshd.ssh()}) as pool:
        yield pool


@pytest.fixture
def link(pool):
    return pool.link("h")
