"""Host keys and certificates, against real sshd."""

import shlex
import subprocess

import pytest

from fleet.assets import home
from fleet.ssh import HostKeyRefused
from tests.ssh.support import keygen, public, sshd_log, target, whoami


@pytest.fixture(scope="module")
def host(module_lab):
    return module_lab.add(sshd="HostKey /etc/ssh/rsa\nHostCertificate /etc/ssh/host_key-cert.pub")


@pytest.fixture
def ssh(host):
    return target(host, known_hosts=None)


@pytest.fixture
def other_key(tmp_path):
    return public(keygen(tmp_path / "other"))


def certify(host, authority, *options):
    key = authority.with_name("host.pub")
    key.write_text(host.host_key)
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "host", *options, key], check=True)
    host.write("/etc/ssh/host_key-cert.pub", authority.with_name("host-cert.pub").read_text())
    host.reboot()


def test_a_new_key_is_recorded_once_under_fleets_home(host, ssh, dot_ssh):
    assert whoami(ssh) == whoami(ssh) == "root"
    assert (home() / "known_hosts").read_text() == f"{host.address} {host.host_key}\n"
    assert list(dot_ssh.iterdir()) == []


def test_a_named_file_is_the_only_one_used(host, dot_ssh, tmp_path, other_key):
    (dot_ssh / "known_hosts").write_text(f"{host.address} {other_key}\n")
    (tmp_path / "mine").write_text("# no line end")
    assert whoami(target(host, known_hosts=str(tmp_path / "mine"))) == "root"
    assert (tmp_path / "mine").read_text() == f"# no line end\n{host.address} {host.host_key}\n"
    assert not (home() / "known_hosts").exists()


@pytest.mark.parametrize("form", ["hashed", "wildcard", "utf-8-sig", "utf-16"])
def test_a_changed_key_is_refused_before_any_login(host, ssh, dot_ssh, other_key, form):
    file = dot_ssh / "known_hosts"
    line = f"{'10.77.*' if form == 'wildcard' else host.address} {other_key} 备注\r\n"
    file.write_bytes(line.encode(form if form.startswith("utf") else "utf-8"))
    if form == "hashed":
        subprocess.run(["ssh-keygen", "-H", "-f", file], check=True, capture_output=True)
    before = sshd_log(host).count("Accepted")
    with pytest.raises(HostKeyRefused, match=r"(?s)has changed.*known_hosts:1") as caught:
        whoami(ssh)
    assert caught.value.exit_code == 3
    assert sshd_log(host).count("Accepted") == before
    if form == "hashed":  # and the advice works
        subprocess.run(shlex.split(caught.value.fix.partition(": ")[2]), check=True, capture_output=True)
        assert whoami(ssh) == "root"


def test_a_hashed_key_is_found_among_lines_of_every_kind(host, ssh, dot_ssh, other_key):
    file = dot_ssh / "known_hosts"
    file.write_text(f"{host.address} {host.host_key}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", file], check=True, capture_output=True)
    others = f"@cert-authority * {other_key}\n@revoked * {other_key}\nrubbish\n\n|1|x|y a b\nold ssh-dss AAAA\n"
    file.write_text(others + file.read_text())
    assert whoami(ssh) == "root"
    assert not (home() / "known_hosts").exists()


def test_the_known_type_of_key_is_asked_for(host, ssh, dot_ssh):
    host.run("ssh-keygen -q -t rsa -b 2048 -N '' -f /etc/ssh/rsa")
    host.reboot()
    (dot_ssh / "known_hosts").write_text(f"{host.address} {host.read('/etc/ssh/rsa.pub')}")
    assert whoami(ssh) == "root"


def test_revoked_and_strict(host, ssh, dot_ssh):
    (dot_ssh / "config").write_text("StrictHostKeyChecking yes\n")
    with pytest.raises(HostKeyRefused, match="StrictHostKeyChecking"):
        whoami(ssh)
    (dot_ssh / "known_hosts").write_text(f"{host.address} {host.host_key}\n@revoked * {host.host_key}\n")
    with pytest.raises(HostKeyRefused, match="revoked"):
        whoami(ssh)


@pytest.mark.parametrize(
    ("options", "trusted", "refusal"),
    [
        (["-h", "-n", "10.77.0.11"], True, None),
        (["-h", "-n", "elsewhere"], True, "is not for 10.77.0.11"),
        (["-h", "-V", "-2d:-1d"], True, "has expired"),
        (["-h"], False, "is new"),
    ],
)
def test_certificates(host, ssh, dot_ssh, tmp_path, other_key, options, trusted, refusal):
    authority = keygen(tmp_path / "authority")
    certify(host, authority, *options)
    (dot_ssh / "config").write_text("StrictHostKeyChecking yes\n")
    (dot_ssh / "known_hosts").write_text(f"@cert-authority 10.77.* {public(authority) if trusted else other_key}\n")
    if refusal:
        with pytest.raises(HostKeyRefused, match=refusal):
            whoami(ssh)
    else:
        assert whoami(ssh) == "root"
