"""Which Python runs the helper: the inventory's, or a newer one beside a python3 that is too old."""

import pytest

from fleet.errors import Failed
from fleet.ssh import Pool
from tests.ssh import sample
from tests.ssh.support import Terminal, target, whoami
from tests.ssh.test_hosts import python_prefix, set_shell

AWKWARD = "/opt/it's 新 $(x)!/python"


@pytest.fixture(scope="module")
def host(module_lab):
    """Its python3 is a real 3.6, and its PATH has no other."""
    old, new = python_prefix("3.6"), python_prefix("3.7")
    host = module_lab.add(share=[old, new], sshd="SetEnv PATH=/opt/bin LC_ALL=C")
    host.run(f"mkdir -p /opt/bin; ln -s {old}/bin/python3 /usr/bin/{{sudo,id,cat}} /opt/bin")
    host.run("chmod o+x /root")  # the Pythons may be shared from there
    host.new_python = f"{new}/bin/python3.7"
    return host


@pytest.fixture
def beside(host):
    """A python3.7 on the PATH, and newer ones that do not work."""
    host.run(["ln", "-s", host.new_python, "/opt/bin/python3.7"])
    host.write("/opt/bin/python3.12", "#!/bin/sh\necho 'pyenv: python3.12: command not found' >&2; exit 127\n", 0o755)
    host.write("/opt/bin/python3.13-config", "#!/bin/sh\n", 0o755)
    host.write("/opt/bin/python3.14", "#!/no/such/loader\n", 0o755)
    yield
    host.run("rm /opt/bin/python3.*")


def assert_runs_3_7(ssh, become):
    with Pool({"h": ssh}) as pool:
        link = pool.link("h", become)
        assert link.call(sample.about)["python"] == [3, 7]
        assert link.run([link.executable, "-c", "import sys; print(sys.version_info[1])"]).stdout == "7\n"
        assert link.run(["id", "-un"]).stdout == ("root\n" if become else f"{ssh.user}\n")


def test_an_old_python_is_refused_and_the_key_is_named(host):
    with pytest.raises(Failed, match=r"(?s)^h: its python3 is 3\.6, which is too old.*set ssh\.python"):
        whoami(target(host))


@pytest.mark.parametrize("become", [False, True])
def test_a_newer_python_is_found(host, beside, become):
    assert_runs_3_7(target(host, "carol"), become)


def test_a_terminal_uses_the_python_that_was_found(host, beside):
    host.write("/tmp/模型", "weights")
    with Terminal({"h": target(host)}, "pool.link('h').terminal(['cat', '/tmp/模型'])") as terminal:
        assert terminal.finish() == "weights"


@pytest.mark.parametrize(("shell", "python"), [("bash", AWKWARD), ("tcsh", AWKWARD), ("tcsh", "~/my python")])
def test_the_chosen_python_is_used_under_sudo_too(host, shell, python):
    passwd = host.read("/etc/passwd")
    host.write("/etc/sudoers", "bob,carol ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440)
    path = python.replace("~", "/home/bob")
    host.run(["sh", "-c", 'mkdir -p "${1%/*}"; ln -sf "$0" "$1"', host.new_python, path])
    set_shell(host, shell)
    try:
        assert_runs_3_7(target(host, "bob", python=python), become=True)
    finally:
        host.write("/etc/passwd", passwd)


@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("python3", r"ssh\.python \(python3\) is 3\.6, which is too old"),
        ("/no/python", r"ssh\.python \(/no/python\) is not there"),
        ("/etc", r"(?s)did not start /etc.*Check that ssh\.python"),
    ],
)
def test_a_wrong_choice_is_not_replaced(host, beside, python, message):
    with pytest.raises(Failed, match=message):
        whoami(target(host, python=python))
