"""ssh_config, bastions and hosts that are not there, against real sshd."""

import socket

import pytest

from fleet.errors import BadInput, Unreachable
from fleet.inventory import Ssh, load_inventory
from fleet.ssh import HostKeyRefused, LoginFailed, Pool
from tests.lab import PASSWORD, wait_for
from tests.ssh import sample
from tests.ssh.support import keygen, public, sshd_log, target, whoami


@pytest.fixture(scope="module")
def hosts(module_lab):
    return module_lab.add_all(["gate", "inner", "npu"], sshd="Match User bob\n  AllowTcpForwarding no\nMatch all")


def came_from(ssh):
    with Pool({"h": ssh}) as pool:
        return pool.link("h").run(["printenv", "SSH_CLIENT"]).stdout.split()[0]


def test_include_match_and_aliases(hosts, dot_ssh):
    gate, _, npu = hosts
    (dot_ssh / "lab.conf").write_text(
        f"Host box\n  HostName {npu.address}\n  ProxyJump door\nHost door\n  HostName {gate.address}\n  User carol\n"
    )
    (dot_ssh / "config").write_text(
        f"Include {dot_ssh}/*.conf\nMatch exec false\n  User nobody\nMatch host {npu.address}\n  User alice\n"
        f"Host *\n  IdentityFile {npu.lab.key}\n"
    )
    assert whoami(Ssh(host="box")) == "alice"
    assert came_from(Ssh(host="box")) == gate.address


def test_the_ssh_address_may_differ_from_the_data_address(hosts, module_lab):
    npu = hosts[2]
    inventory = load_inventory(module_lab.inventory(hosts={"h": {"address": "10.9.9.9", "ssh": {"host": npu.address}}}))
    assert whoami(inventory.ssh_of("h")) == "root"


def test_a_sample_address_is_refused(module_lab):
    """The lab has no route out."""
    with pytest.raises(BadInput, match="sample address"):
        whoami(Ssh(host="198.51.100.78"))


def test_two_hops_with_a_password_and_every_key_recorded(hosts, tmp_path, monkeypatch):
    gate, inner, npu = hosts
    monkeypatch.setenv("PASS", PASSWORD)
    jump, file = f"alice@{gate.address},carol@{inner.address}:22", tmp_path / "known"
    assert came_from(target(npu, key=None, password_env="PASS", jump=jump, known_hosts=str(file))) == inner.address
    assert file.read_text().splitlines() == [f"{host.address} {host.host_key}" for host in hosts]


@pytest.mark.parametrize("changed", [0, 2])
def test_a_changed_key_is_refused_on_any_hop(hosts, tmp_path, changed):
    file = tmp_path / "known"
    file.write_text(f"{hosts[changed].address} {public(keygen(tmp_path / 'other'))}\n")
    with pytest.raises(HostKeyRefused, match=f"{hosts[changed].address} has changed"):
        whoami(target(hosts[2], jump=f"root@{hosts[0].address}", known_hosts=str(file)))


def test_proxy_command(hosts, dot_ssh):
    gate, _, npu = hosts
    options = f"-F none -i {npu.lab.key} -o UserKnownHostsFile={npu.lab.known_hosts}"
    (dot_ssh / "config").write_text(f"ProxyCommand ssh {options} -W %h:%p root@{gate.address}\n")
    assert came_from(target(npu)) == gate.address
    wait_for(lambda: not gate.workload(), "the proxy to go")


@pytest.mark.slow
def test_a_proxy_command_that_fails_is_quoted(hosts, dot_ssh):
    (dot_ssh / "config").write_text("ProxyCommand no-such-proxy %h\n")
    with pytest.raises(Unreachable, match=r"(?s)through its ProxyCommand.*no-such-proxy"):
        whoami(target(hosts[2]))


def test_thirty_hosts_share_one_bastion_with_default_limits(hosts):
    gate, _, npu = hosts
    before = sshd_log(gate).count("Accepted")
    with Pool({f"h{number}": target(npu, jump=f"root@{gate.address}") for number in range(30)}) as pool:
        helpers = pool.all(pool.targets, lambda name: pool.link(name).call(sample.about)["pid"])
    assert len(set(helpers.values())) == 30
    assert sshd_log(gate).count("Accepted") == before + 1
    wait_for(lambda: not gate.workload() and not npu.workload(), "every connection to close")


def test_a_bastion_is_dialled_again_after_it_died(hosts):
    gate, _, npu = hosts
    with Pool({"h": target(npu, jump=f"root@{gate.address}")}) as pool:
        link = pool.link("h")
        gate.kill_ssh()
        wait_for(lambda: not link.alive, "the loss to be noticed")
        assert pool.reconnect("h").run(["true"]).rc == 0


def test_a_busy_sshd_is_tried_again(module_lab):
    host = module_lab.add(sshd="MaxStartups 1")
    with socket.create_connection((host.address, 22)) as queue_holder, Pool({"h": target(host)}) as pool:
        queue_holder.recv(100)

        def step(name):
            if name == "h":
                return pool.link("h").run(["true"]).rc
            wait_for(lambda: "MaxStartups" in sshd_log(host), "a dropped connection")
            return queue_holder.close()

        assert pool.all(["h", "other"], step)["h"] == 0


def test_each_way_of_not_getting_there_has_its_own_words(hosts, module_lab, tmp_path):
    gate, _, npu = hosts
    old = module_lab.add(sshd="KexAlgorithms diffie-hellman-group18-sha512")
    cases = {
        "port 23: connection refused": target(npu, port=23),
        f"through {gate.address}: connect failed": target(npu, port=23, jump=f"root@{gate.address}"),
        "does not forward": target(npu, jump=f"bob@{gate.address}"),
        f"jump host {gate.address}: cannot reach": target(npu, jump=f"root@{gate.address}:23"),
        "no encryption in common": target(old),
        "cannot log in": target(npu, "nobody-here"),
    }
    with Pool({str(number): ssh for number, ssh in enumerate(cases.values())}) as pool:
        errors = pool.each(pool.targets, pool.link)
    for words, error in zip(cases, errors.values(), strict=True):
        assert isinstance(error, Unreachable) and words in error.message
        assert isinstance(error, LoginFailed) == (words == "cannot log in")
