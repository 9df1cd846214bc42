"""Keys, the agent, passwords and prompts, against real sshd."""

import contextlib
import subprocess

import pytest

from fleet.errors import BadInput
from fleet.ssh import LoginFailed, Pool
from tests.lab import PASSWORD, wait_for
from tests.ssh.support import Terminal, authorize, keygen, public, sshd_log, target, whoami

# root and alice may use anything; bob only keyboard-interactive; carol needs a key and then that.
SSHD = """UsePAM yes
KbdInteractiveAuthentication yes
TrustedUserCAKeys /etc/ssh/user_ca
Match User bob
  AuthenticationMethods keyboard-interactive
Match User carol
  AuthenticationMethods publickey,keyboard-interactive
Match all"""
PAM = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"
EVERYONE = "print(sorted(pool.all(pool.targets, lambda h: pool.link(h, {}).run(['id', '-un']).stdout).values()))"


@pytest.fixture(scope="module")
def host(module_lab):
    host = module_lab.add(sshd=SSHD)
    host.write("/etc/pam.d/sshd", PAM)
    return host


@contextlib.contextmanager
def agent(monkeypatch, folder, *keys):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(folder / "a"))
    with subprocess.Popen(["ssh-agent", "-D", "-a", folder / "a"], stdout=subprocess.DEVNULL) as process:
        try:
            wait_for((folder / "a").exists, "the agent")
            subprocess.run(["ssh-add", "-q", *keys], check=True)
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("options", [("-t", "rsa", "-b", "2048", "-m", "PEM"), ("-t", "ecdsa")])
def test_default_keys(host, dot_ssh, options):
    (dot_ssh / "id_ed25519").write_text("damaged")
    authorize(host, keygen(dot_ssh / f"id_{options[1]}", *options))
    assert whoami(target(host, key=None)) == "root"


def test_a_user_certificate(host, tmp_path):
    authority, key = keygen(tmp_path / "ca"), keygen(tmp_path / "key")
    host.write("/etc/ssh/user_ca", public(authority))
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "me", "-n", "alice", key], check=True)
    assert whoami(target(host, "alice", key=str(key))) == "alice"


def test_the_agent(host, tmp_path, monkeypatch):
    with agent(monkeypatch, tmp_path, keygen(tmp_path / "other"), host.lab.key):
        assert whoami(target(host, key=None)) == "root"
    assert whoami(target(host)) == "root"  # an agent that is gone does no harm


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
@pytest.mark.parametrize("with_bare_key", [True, False])
def test_a_certificate_in_the_agent(host, tmp_path, monkeypatch, kind, with_bare_key):
    authority, key = keygen(tmp_path / "ca"), keygen(tmp_path / "key", "-t", kind)
    host.write("/etc/ssh/user_ca", public(authority))
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "me", "-n", "alice", key], check=True)
    with agent(monkeypatch, tmp_path, key):
        if not with_bare_key:
            subprocess.run(["ssh-add", "-q", "-d", "-k", key], check=True)
        assert whoami(target(host, "alice", key=None)) == "alice"
        with pytest.raises(LoginFailed, match=r"agent certificate key \(rejected\)"):
            whoami(target(host, "root", key=None))


def test_agent_keys_with_the_same_comment(host, tmp_path, dot_ssh, monkeypatch):
    wrong, right = keygen(tmp_path / "same"), keygen(dot_ssh / "same")
    authorize(host, right)
    with agent(monkeypatch, tmp_path, wrong, right):
        assert whoami(target(host, key=None)) == "root"


def test_an_agent_with_too_many_keys(host, tmp_path, dot_ssh, monkeypatch):
    with agent(monkeypatch, tmp_path, *(keygen(tmp_path / f"k{number}") for number in range(7)), host.lab.key):
        with pytest.raises(LoginFailed, match=r"(?s)agent key k0 \(rejected\).*too many attempts"):
            whoami(target(host, key=None))
        (dot_ssh / "config").write_text(f"IdentitiesOnly yes\nIdentityFile {host.lab.key}.pub\n")
        assert whoami(target(host, key=None)) == "root"


@pytest.mark.parametrize(("user", "with_key"), [("alice", False), ("bob", False), ("carol", True)])
def test_a_password_from_the_environment(host, monkeypatch, user, with_key):
    monkeypatch.setenv("PASS", PASSWORD)
    assert whoami(target(host, user, password_env="PASS", key=str(host.lab.key) if with_key else None)) == user


def test_a_failure_says_what_was_tried_and_is_not_repeated(host, tmp_path, dot_ssh, monkeypatch):
    monkeypatch.setenv("PASS", "wrong-one")
    keygen(dot_ssh / "id_ed25519", "-t", "ed25519", "-a", "1", passphrase="open sesame")
    before = sshd_log(host).count("Failed password")
    with Pool({"h": target(host, "alice", key=str(keygen(tmp_path / "key")), password_env="PASS")}) as pool:
        for _ in range(2):
            pool.revive()
            with pytest.raises(LoginFailed) as caught:
                pool.link("h")
    text = str(caught.value)
    assert text.startswith(f"h: cannot log in as alice@{host.address}")
    for part in ("/key (rejected)", "password from $PASS (rejected)", "id_ed25519 (needs a passphrase)"):
        assert part in text
    assert "wrong-one" not in text
    assert sshd_log(host).count("Failed password") == before + 1


def test_missing_credentials(host):
    with pytest.raises(LoginFailed, match=r"\$PASS \(not set\)"):
        whoami(target(host, key=None, password_env="PASS"))
    with pytest.raises(BadInput, match="/no/key is not a file"):
        whoami(target(host, key="/no/key"))


def test_a_passphrase_is_asked_once(host, tmp_path):
    key = keygen(tmp_path / "key", "-t", "ed25519", "-a", "1", passphrase="芝麻开门 now")
    authorize(host, key)
    with Terminal(dict.fromkeys("abc", target(host, key=str(key))), EVERYONE.format(False)) as terminal:
        terminal.answer("Passphrase:", "typo")
        terminal.answer("Passphrase:", "芝麻开门 now")
        screen = terminal.finish()
    assert (screen.count("'root"), screen.count("Passphrase"), screen.count("芝麻")) == (
        3,
        2,
        0,
    )


def test_a_password_is_asked_once_for_hosts_and_sudo_and_a_typo_reaches_one_host(host):
    script = (
        "import contextlib; pool.pause = lambda: print('paused') or contextlib.nullcontext()\n"
        f"{EVERYONE.format(True)}\nprint(len(pool.secrets), 'secrets')"
    )
    before = sshd_log(host).count("Failed password")
    with Terminal(dict.fromkeys("abcd", target(host, "alice", key=None)), script) as terminal:
        terminal.answer("Password:", "typo")
        terminal.answer("Password:", PASSWORD)
        screen = terminal.finish()
    assert [screen.count(word) for word in ("'root", "Password:", "paused", "1 secrets", PASSWORD)] == [4, 2, 2, 1, 0]
    assert sshd_log(host).count("Failed password") == before + 1


def test_keyboard_interactive_is_asked_once(host):
    with Terminal(dict.fromkeys("abc", target(host, "carol")), EVERYONE.format(False)) as terminal:
        terminal.answer("Password:", PASSWORD)
        screen = terminal.finish()
    assert (screen.count("'carol"), screen.count("Password:")) == (3, 1)


@pytest.mark.slow
def test_three_wrong_sudo_passwords_end_the_asking_for_all_hosts(host):
    script = "print(*pool.each(pool.targets, lambda h: pool.link(h, True)).values())"
    with Terminal(dict.fromkeys("ab", target(host, "alice")), script) as terminal:
        for _ in range(3):
            terminal.answer("Password:", "typo")
        screen = terminal.finish()
    assert screen.count("Password:") == 3 and "sudo did not accept the password" in screen


def test_ctrl_c_at_a_prompt_gives_the_terminal_back(host):
    with Terminal(dict.fromkeys("ab", target(host, key=None)), f"with pool: {EVERYONE.format(False)}") as terminal:
        terminal.answer("Password:", "\x03", end="")
        assert "KeyboardInterrupt" in terminal.finish()
        assert terminal.is_cooked
