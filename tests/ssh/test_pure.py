"""What needs no host."""

import contextlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.errors import BadInput
from fleet.inventory import Ssh
from fleet.remote.channel import frames
from fleet.ssh import Pool, route
from fleet.ssh.bootstrap import sources_for
from fleet.ssh.hostkeys import matches
from fleet.ssh.login import Keyring
from fleet.ssh.prompts import PASSWORD, Prompts, topic
from fleet.ssh.route import Router, sample_address
from tests.ssh import sample
from tests.ssh.support import keygen

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(VALUES, max_size=3), st.integers(1, 40))
def test_frames_survive_any_cutting(values, step):
    wire = b"".join(frames.encode(frames.ITEM, number, value) for number, value in enumerate(values))
    pieces = (wire[at : at + step] for at in range(0, len(wire), step))
    decoded = frames.decode(lambda: next(pieces, b""))
    assert [(number, value) for _, number, value, _ in decoded] == list(enumerate(values))


def test_stray_text_is_not_taken_for_a_frame():
    with pytest.raises(ValueError, match="Welcome to"):
        list(frames.decode(lambda: b"", b"Welcome to the lab, enjoy"))


def test_siblings_travel_with_a_module_and_only_once():
    assert set(sources_for(sample.echo)) == {
        "tests.ssh.sample",
        "store",
        "shell",
        "channel.calls",
        "channel.helper",
        "channel.frames",
        "channel.workers",
    }
    assert set(sources_for(sample.echo, {"channel.helper", "channel.frames"})) == {"tests.ssh.sample", "store"}


def test_a_pool_that_never_connects_does_not_import_paramiko():
    code = "import sys, fleet.ssh; fleet.ssh.Pool({}).close(); sys.exit('paramiko' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("fields", "found"),
    [
        ({"host": "198.51.100.78"}, "198.51.100.78"),
        ({"host": "192.0.2.1"}, "192.0.2.1"),
        ({"host": "::ffff:203.0.113.9"}, "::ffff:203.0.113.9"),
        ({"host": "a", "jump": "b,me@203.0.113.9:22"}, "203.0.113.9"),
        ({"host": "198.51.101.1"}, None),
        ({"host": "alias", "jump": "none"}, None),
    ],
)
def test_sample_addresses(fields, found):
    assert sample_address(Ssh(**fields)) == found


def test_one_sample_address_stops_every_host():
    reached = []
    pool = Pool({"real": Ssh(host="127.0.0.1"), "sample": Ssh(host="198.51.100.78")})
    with pytest.raises(BadInput, match=r"(?s)sample: 198.51.100.78.*--sim.*alias"):
        pool.each(["real", "sample"], reached.append)
    assert reached == []


def test_each_keeps_order_nests_and_hands_back_errors():
    def work(name):
        if name == "b":
            raise BadInput("no")
        return pool.all("xy", str.upper)

    pool = Pool({})
    results = pool.each("cba", work)
    assert list(results) == ["c", "b", "a"]
    assert results["a"] == {"x": "X", "y": "Y"}
    assert isinstance(results["b"], BadInput)
    assert pool.all([("a", 1), ("a", 2)], lambda key: key[1]) == {("a", 1): 1, ("a", 2): 2}
    with pytest.raises(BadInput):
        pool.all("ab", work)
    with pytest.raises(ZeroDivisionError):
        pool.each("a", lambda _: 1 / 0)


@pytest.mark.parametrize(
    ("hosts", "name", "expected"),
    [
        ("a,b", "b", True),
        ("10.0.0.1", "10.0.0.11", False),
        ("*.lab,!old.lab", "new.lab", True),
        ("*.lab,!old.lab", "old.lab", False),
        ("[10.0.0.?]:2222", "[10.0.0.7]:2222", True),
        ("10.0.0.7", "[10.0.0.7]:2222", False),
        ("|1|damaged", "a", False),
    ],
)
def test_known_hosts_patterns(hosts, name, expected):
    assert matches(hosts, name) is expected


def test_a_password_is_never_the_answer_to_another_question():
    assert topic("root@h's password: ") == topic("密码：") == PASSWORD
    assert PASSWORD not in map(topic, ["Verification code: ", "One-time password (OATH):", "New password:"])


def test_the_inventory_wins_over_ssh_config(dot_ssh, monkeypatch):
    (dot_ssh / "more").write_text("Host b1\n  HostName one.lab\n  User jumper\n")
    (dot_ssh / "config").write_text(
        f"Include {dot_ssh}/more\nHost npu\n  HostName n.lab\n  User u\n  Port 2200\n  ProxyJump b1,x@b2:23\n"
        "  IdentityFile ~/.ssh/%r.key\nHost direct\n  ProxyJump none\n"
    )
    found = Router().route(Ssh(host="npu"))
    assert [str(hop) for hop in (found, found.via, found.via.via)] == [
        "u@n.lab port 2200",
        "x@b2 port 23",
        "jumper@one.lab",
    ]
    assert found.other_keys == (dot_ssh / "u.key",)
    told = Router().route(Ssh(host="npu", user="me", port=22, jump="none"))
    assert (str(told), told.via) == ("me@n.lab", None)
    assert Router().route(Ssh(host="direct")).via is None
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BadInput, match="Install the OpenSSH client"):
        Router().route(Ssh(host="npu"))


def test_openssh_is_not_run_for_a_config_that_says_nothing(dot_ssh, monkeypatch):
    (dot_ssh / "config").write_text("Host *\n  ServerAliveInterval 5\n  # User nobody\n")
    monkeypatch.setattr(route, "SYSTEM_CONFIG", dot_ssh / "none")
    monkeypatch.delattr(route.subprocess, "run")
    assert Router().route(Ssh(host="a", user="me")).address == "a"


@pytest.mark.parametrize(
    ("config", "jump", "message"),
    [
        ("User a\nNonsense 1\n", None, "line 2"),
        ("Host a\n ProxyJump b\nHost b\n ProxyJump a\n", None, "circle"),
        ("", "b:port", r"is not \[user@\]host"),
    ],
)
def test_bad_configuration(dot_ssh, config, jump, message):
    (dot_ssh / "config").write_text(config)
    with pytest.raises(BadInput, match=message):
        Router().route(Ssh(host="a", jump=jump))


def test_hosts_that_fleet_made_ignore_the_users_set_up(dot_ssh, monkeypatch):
    (dot_ssh / "config").write_text("Host *\n  ProxyJump b\n  HostName elsewhere\n")
    monkeypatch.setenv("SSH_AUTH_SOCK", "/agent")
    found = Router().route(Ssh(host="127.3.4.5", key=f"{route.home()}/s/key", known_hosts=f"{route.home()}/s/hosts"))
    assert (found.address, found.via, found.agent, found.other_keys) == ("127.3.4.5", None, None, ())


@pytest.mark.parametrize("kind", ["-t ed25519 -a 1", "-t ecdsa -m PEM", "-t ecdsa -m PKCS8"])
def test_a_key_with_a_passphrase_is_told_from_one_without(tmp_path, kind):
    keyring = Keyring(Prompts(contextlib.nullcontext))
    locked = keygen(tmp_path / "locked", *kind.split(), passphrase="open sesame")
    assert keyring.load(locked) == "needs a passphrase" and keyring.has_passphrase(locked)
    assert not keyring.has_passphrase(keygen(tmp_path / "open", *kind.split()))
    assert not keyring.has_passphrase(tmp_path / "locked.pub")
