"""Hosts as they come: other shells, login scripts, Pythons and sudo rules."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

import pytest

from fleet.errors import Failed
from fleet.prepare.runtime import host_interpreter
from fleet.ssh import Pool
from fleet.ssh.bootstrap import NESTED_ARGUMENTS
from tests.lab import CACHE, PASSWORD, require, wait_for
from tests.lab.support import unavailable
from tests.ssh import sample, sample_job
from tests.ssh.support import sshd_log, target, whoami


def python_prefix(version):
    """Where this Python is installed: under pyenv or on PATH, or else where conda-forge's has been put."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path(pwd.getpwuid(os.getuid()).pw_dir, ".pyenv"))
    fetched = CACHE / f"python{version}"
    found = [
        *pyenv.glob(f"versions/{version}.*/bin/python3"),
        shutil.which(f"python{version}"),
        *fetched.glob("bin/python3"),
    ]
    for python in filter(None, found):
        done = subprocess.run([python, "-c", "import sys; print(sys.prefix)"], capture_output=True, text=True)
        if done.returncode == 0:
            return done.stdout.strip()
    if not shutil.which("micromamba"):
        unavailable(f"needs Python {version}, on PATH or under pyenv, or micromamba to fetch it")
    subprocess.run(["micromamba", "create", "-qy", "-p", fetched, "-c", "conda-forge", f"python={version}"], check=True)
    return str(fetched)


@pytest.fixture(scope="module")
def host(module_lab):
    return module_lab.add()


@pytest.fixture
def bob(host):
    """A user whose shell and login scripts a test may change."""
    passwd = host.read("/etc/passwd")
    yield target(host, "bob")
    host.write("/etc/passwd", passwd)
    host.run("rm -rf /home/bob/.[a-z]*")


def set_shell(host, shell):
    require(shell)
    host.write("/etc/passwd", host.read("/etc/passwd").replace("/home/bob:/bin/bash", f"/home/bob:/bin/{shell}"))


def assert_works(ssh):
    text = 'it\'s "你好" !x $HOME\n'
    with Pool({"h": ssh}) as pool:
        link = pool.link("h")
        assert link.run(["printf", "%s", text]) == (0, text, "")
        with link.nested(["env", f"TEXT={text}", link.executable, *NESTED_ARGUMENTS], b"") as nested:
            assert nested.run(["printenv", "TEXT"]).stdout == f"{text}\n"


@pytest.mark.parametrize("shell", ["bash", "tcsh", "zsh", "dash"])
def test_any_login_shell_however_chatty(host, bob, shell):
    set_shell(host, shell)
    for name in (".bashrc", ".cshrc", ".zshenv"):
        host.write(f"/home/bob/{name}", "seq 30000; printf '欢迎\\377'; sh -c 'echo quota >&2'\n")
    assert_works(bob)


@pytest.mark.parametrize("script", ["read -t 0.2 answer", pytest.param("read answer", marks=pytest.mark.slow)])
def test_a_login_script_that_reads_its_input(host, bob, script):
    host.write("/home/bob/.bashrc", script + "\n")
    assert_works(bob)


@pytest.mark.slow
def test_a_slow_login_gets_nudges_that_reach_no_command(host, bob):
    host.write("/home/bob/.bashrc", "sleep 2.5\n")
    assert_works(bob)


@pytest.mark.parametrize(
    ("shell", "script", "message"),
    [
        ("bash", "PATH=/nowhere", r"(?s)^h: there is no python3.*Install Python 3.7"),
        ("tcsh", "setenv PATH /nowhere", r"^h: there is no python3"),
        ("bash", "echo This account is closed; exit 1", r"(?s)did not start python3.*account is closed"),
    ],
)
def test_no_python(host, bob, shell, script, message):
    set_shell(host, shell)
    host.write("/home/bob/.bashrc" if shell == "bash" else "/home/bob/.cshrc", script + "\n")
    with pytest.raises(Failed, match=message):
        whoami(bob)


def test_a_python_that_is_too_old(host, bob, monkeypatch):
    monkeypatch.setattr("fleet.ssh.bootstrap.OLDEST_PYTHON", (3, 99))
    with pytest.raises(Failed, match=r"its python3 is 3\.\d+, which is too old"):
        whoami(bob)


def absent_from(module):
    def absent():
        """The host has to load the module to find out that it lacks this function."""

    absent.__module__ = module
    return absent


@pytest.mark.parametrize("locale", ["C", "zh_CN.GBK"])
def test_python_3_7_with_chinese_in_any_locale(module_lab, locale):
    prefix = python_prefix("3.7")
    host = module_lab.add(share=[prefix], sshd=f"SetEnv PATH={prefix}/bin:/usr/bin:/bin LC_ALL={locale}")
    host.write("/tmp/模型/配置", "好")
    assert_works(target(host))
    with Pool({"h": target(host)}) as pool:
        link = pool.link("h")
        assert link.call(sample.about)["python"] == [3, 7]
        assert link.call(sample.read, path="/tmp/模型/配置") == "好".encode()
        assert link.run(["sh", "-c", 'cat "$F"'], env={"F": "配置"}, cwd="/tmp/模型").stdout == "好"
        with link.inside(host_interpreter(link)) as inner:
            assert inner.call(sample.about)["python"] == [3, 7]
            assert inner.call(sample_job.work, ["sh", "-c", "echo ok; exit 3"]) == [3, "ok\n"]
        remote = Path(__file__).parents[2] / "fleet/remote"
        sent = [path for path in remote.rglob("[a-z]*.py") if path.stem != "types"]  # those stay on the controller
        modules = [".".join(path.relative_to(remote).with_suffix("").parts) for path in sent]
        for module in modules:  # every module must at least load there
            with pytest.raises(Failed, match="has no attribute 'absent'"):
                link.call(absent_from(module))


def test_root_needs_no_sudo(host):
    with Pool({"h": target(host)}) as pool:
        assert pool.link("h", become=True) is pool.link("h")


def test_sudo_is_a_second_helper_on_the_same_connection(host):
    before = sshd_log(host).count("Accepted")
    with Pool({"h": target(host, "alice")}, become_password=PASSWORD) as pool:
        root = pool.link("h", become=True)
        assert root.run(["sh", "-c", "id -un; echo $HOME"]).stdout == "root\n/root\n"
        assert pool.link("h").run(["id", "-un"]).stdout == "alice\n"
        assert root.run(["sh", "-c", "id -un; cat"]) == (0, "root\n", "")
        assert PASSWORD in pool.secrets
        assert not host.processes(PASSWORD)
    assert sshd_log(host).count("Accepted") == before + 1
    wait_for(lambda: not host.workload(), "both helpers to go")


def test_sudo_takes_no_password_or_the_login_password(host, monkeypatch):
    assert whoami(target(host, "carol"), become=True, become_password="not needed") == "root"
    monkeypatch.setenv("PASS", PASSWORD)
    assert whoami(target(host, "alice", password_env="PASS"), become=True) == "root"


@pytest.mark.parametrize(
    ("user", "password", "message"),
    [
        ("alice", None, "sudo needs a password"),
        pytest.param("alice", "wrong-one", "sudo did not accept the password", marks=pytest.mark.slow),
        ("bob", PASSWORD, "(?s)sudo refused.*sudoers"),
    ],
)
def test_sudo_says_no(host, user, password, message):
    with Pool({"h": target(host, user)}, become_password=password) as pool:
        with pytest.raises(Failed, match=message) as caught:
            pool.link("h", become=True)
        assert str(password) not in str(caught.value)
        assert pool.link("h").run(["true"]).rc == 0
    wait_for(lambda: not host.workload(), "sudo to go")
