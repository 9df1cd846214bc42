"""Bastions and servers that are old or strict, against real sshd."""

import subprocess

import pytest

from fleet.errors import Failed, Unreachable
from fleet.ssh import LoginFailed, Pool
from fleet.ssh.bootstrap import NESTED_ARGUMENTS
from tests.lab import wait_for
from tests.ssh.support import Terminal, authorize, keygen, target, whoami

SSHD = """KexAlgorithms curve25519-sha256
Match User bob
  ForceCommand echo '1) npu-01  2) npu-02'; echo 'Opt> '; exit 1
Match User alice
  PubkeyAcceptedAlgorithms ssh-rsa
Match User carol
  MaxSessions 1
Match all"""


@pytest.fixture(scope="module")
def host(module_lab):
    return module_lab.add(sshd=SSHD)


@pytest.fixture(scope="module")
def rsa_key(tmp_path_factory):
    return keygen(tmp_path_factory.mktemp("keys") / "rsa", "-t", "rsa", "-b", "2048")


def openssh(host):
    return f"ssh -F none -i {host.lab.key} -o UserKnownHostsFile={host.lab.known_hosts}"


def test_curve25519_under_its_standard_name(host):
    assert whoami(target(host)) == "root"


def test_a_menu_is_not_taken_for_a_missing_python(host):
    with pytest.raises(Failed, match=r"(?s)did not start python3.*npu-01.*menu") as caught:
        whoami(target(host, "bob"))
    assert "Install Python" not in str(caught.value)


def test_sha1_is_named_only_where_it_is_the_cause(host, module_lab, rsa_key):
    def failure(ssh):
        with pytest.raises(LoginFailed) as caught:
            whoami(ssh)
        return str(caught.value)

    assert "SHA-1" not in failure(target(host, "alice", key=str(rsa_key)))
    no_root = module_lab.add(sshd="PermitRootLogin no\nPubkeyAcceptedAlgorithms +ssh-rsa")
    for server in (host, no_root):
        authorize(server, rsa_key)
    assert f"key {rsa_key} only with a SHA-1 signature" in failure(target(host, "alice", key=str(rsa_key)))
    assert "SHA-1" not in failure(target(no_root, key=str(rsa_key)))


@pytest.mark.slow
def test_one_session_is_enough_for_commands_and_a_nested_helper_says_what_it_needs(host):
    with Pool({"h": target(host, "carol")}) as pool:
        with pytest.raises(Unreachable, match="MaxSessions"):
            pool.link("h").nested(["python3", *NESTED_ARGUMENTS], b"").__enter__()
        assert pool.link("h").run(["true"]).rc == 0


def test_a_proxy_command_may_ask_for_a_code_for_longer_than_a_server_may_be_silent(host, dot_ssh):
    proxy = dot_ssh / "proxy"
    ask = "printf 'Code: ' >/dev/tty; read code </dev/tty; sleep 2"
    proxy.write_text(f'{ask}; exec {openssh(host)} -W "$1":22 root@"$1"')
    (dot_ssh / "config").write_text(f"ConnectTimeout 1\nProxyCommand sh {proxy} %h\n")
    script = (
        "import contextlib, fleet.ssh.connection; fleet.ssh.connection.BANNER_SECONDS = 1.8\n"
        "pool.pause = lambda: print('paused') or contextlib.nullcontext()\n"
        "with pool: print(pool.link('h').run(['id', '-un']).stdout)"
    )
    with Terminal({"h": target(host)}, script) as terminal:
        terminal.answer("Code:", "123456")
        assert terminal.finish().split() == ["paused", "Code:", "123456", "root"]


def test_the_manuals_recipe_for_a_control_master(host, dot_ssh, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "s"
    (dot_ssh / "config").write_text(f"ProxyCommand ssh -F none -S {socket} -W %h:%p {host.address}\n")
    with subprocess.Popen([*openssh(host).split(), "-MN", "-S", socket, f"root@{host.address}"]) as master:
        try:
            wait_for(socket.exists, "the master")
            assert whoami(target(host)) == "root"
        finally:
            master.terminate()


def test_a_bastion_cannot_send_far_ahead_of_its_reader(host):
    """Each read costs as much as the channel holds. `python -m bench.jump` has the figures."""
    with Pool({"h": target(host, jump=f"root@{host.address}")}) as pool:
        link = pool.link("h")
        assert link._connection.transport.sock.in_window_size <= 2 * 1024 * 1024
        output = link.lines(["head", "-c", "5000000", "/dev/zero"])
        assert sum(len(item.get("out", b"")) for item in output) == 5_000_000
