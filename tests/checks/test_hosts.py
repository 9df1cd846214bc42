import re
from dataclasses import replace

import pytest

from fleet.checks.finding import merged, override_advice
from fleet.checks.hosts import check_hosts
from fleet.checks.network import peers_of
from fleet.checks.npu_network import linked_chips, ping_pairs
from fleet.checks.ports import check_ports
from fleet.facts import HostFacts
from tests.checks.support import npu_smi, plan, verdicts


def hccn(link="UP", health="Success", tls=0):
    said = {"link": f"link status: {link}", "net_health": f"net health status: {health}", "tls": f"tls switch[{tls}]"}
    return dict.fromkeys("0123", said)


def healthy(number):
    return HostFacts(
        npu_smi=npu_smi(),
        device_nodes=8,
        driver="25.2.0",
        hccn_conf="".join(f"address_{chip}=203.0.113.{number}{chip}\n" for chip in range(8)),
        hccn=hccn(),
        nics={"eth0": {"up": True, "addresses": [f"198.51.100.{number}"]}, "eth1": {"up": False, "addresses": []}},
        free_bytes={"/dev/shm": 10**11, "/var/tmp": 10**11},
        user="alice",
    )


def socket(port, address="0.0.0.0", state="listening"):
    return {"sockets": [{"port": port, "address": address, "state": state, "holder": "pid 7"}]}


def ping(output):
    return {"pings": [{"chip": 0, "peer": "d", "query": "ping", "address": "203.0.113.20", "output": output}]}


BUSY = {"npu_smi": npu_smi(used=60000, jobs=[(77, 56000)])}
OURS = {"ours": [{"devices": [0, 1, 2, 3], "ports": [8100]}]}
CLAIM = {"name": "theirs", "owner": "bob@desk", "devices": [], "ports": []}
A3 = ["hardware=ascend-a3", "image=null"]

CASES = [
    ("", {}, []),
    ("error npu-count", {"npu_smi": npu_smi(2), "device_nodes": 2}, []),
    ("error npu-count", {"npu_smi": None, "device_nodes": 0}, []),
    ("warning probe-failed", {"npu_smi": "something new"}, []),
    ("warning npu-hardware", {"npu_smi": npu_smi(name="Ascend910")}, ["image=null"]),
    ("warning npu-health", {"npu_smi": npu_smi(health="Alarm")}, []),
    ("error npu-busy", BUSY, []),
    ("error npu-busy", {"npu_smi": npu_smi(used=60000)}, []),
    ("warning npu-busy", {"npu_smi": npu_smi(used=4000, jobs=[(77, 600)])}, []),
    ("", {"npu_smi": npu_smi(used=4200)}, ["args.gpu-memory-utilization=0.98"]),
    ("", {**BUSY, **OURS, **socket(8100)}, []),
    ("", {**BUSY, "sockets": [{**socket(8100)["sockets"][0], "pid": 77}], "ours": [{"pids": [77]}]}, []),
    ("", BUSY, ["roles.prefill.devices=4-7"]),
    ("error npu-busy", {"claims": [{**CLAIM, "devices": [3]}]}, []),
    ("error port-busy", {"claims": [{**CLAIM, "ports": [8100]}]}, []),
    ("", {"claims": [{**CLAIM, "devices": [7], "ports": [1]}]}, []),
    ("error port-busy", socket(8100), []),
    ("error port-busy", socket(8100, "198.51.100.1", "bound"), []),
    ("warning port-busy", socket(8100, "198.51.100.1", "connected"), []),
    ("warning port-busy", socket(60000), []),
    ("", socket(60000), ["env.HCCL_IF_BASE_PORT=61000"]),
    ("error address", {"has_address": False}, []),
    ("error nic", {}, ["hosts.p.nic=bond0"]),
    ("error nic", {}, ["hosts.p.nic={gloo: eth1}"]),
    ("error nic", {}, ["env.GLOO_SOCKET_IFNAME=^lo"]),
    ("", {}, ["nic=eth0", "env.HCCL_SOCKET_IFNAME=^lo"]),
    ("error unreachable", {"unreached": {"198.51.100.2": "No route to host"}}, []),
    ("warning unreachable", {"unreached": {"198.51.100.2": "no answer"}}, []),
    ("error npu-link", {"hccn": hccn(link="DOWN")}, []),
    ("warning npu-link", {"hccn": hccn(health="Fault")}, []),
    ("warning probe-failed", {"hccn": hccn(link="?")}, []),
    ("warning probe-failed", {"hccn": None}, []),
    ("error npu-tls", {"hccn": hccn(tls=1)}, []),
    ("error npu-ping", ping("3 packets transmitted, 0 received, 100.00% packet loss"), []),
    ("warning npu-ping", ping("3 packets transmitted, 2 received, 33.33% packet loss"), []),
    ("warning probe-failed", ping("Command execute failed!"), []),
    ("", ping("3 packets transmitted, 3 received, 0.00% packet loss"), []),
    ("warning hccn-conf", {"hccn_conf": None}, []),
    ("warning hccn-conf", {"hccn_conf": "address_0=203.0.113.10"}, []),
    ("warning hccn-conf", {"hccn_conf": healthy(2).hccn_conf}, []),
    ("warning shm", {}, ["container.shm_size=64m"]),
    ("warning shm", {"free_bytes": {"/dev/shm": 10**6}}, ["image=null"]),
    ("", {"free_bytes": {"/dev/shm": 10**6}}, ["container.shm_size=1g"]),
    ("warning disk", {"free_bytes": {"/var/tmp": 10**8}}, []),
    ("error disk", {"free_bytes": {"/var/tmp": 0}}, []),
    ("warning driver-version", {"driver": "24.1.0"}, []),
    ("warning logind", {"logind": "[Login]\nKillUserProcesses=yes\n"}, []),
    ("warning logind", {"logind": "RemoveIPC=yes"}, ["image=null"]),
    ("", {"logind": "KillUserProcesses=yes", "user": "root"}, []),
    ("", {"logind": "#KillUserProcesses=yes\n"}, []),
    ("", {"logind": "KillUserProcesses=yes\nKillUserProcesses=no"}, []),
]


def check(change, overrides=()):
    return list(check_hosts(plan(*overrides), {"p": replace(healthy(1), **change), "d": healthy(2)}))


@pytest.mark.parametrize(("expected", "change", "overrides"), CASES)
def test_rule(expected, change, overrides):
    findings = check(change, overrides)
    assert verdicts(findings) == ({expected} if expected else set())
    assert all(finding.evidence and finding.fix for finding in findings)


def test_a_busy_chip_names_its_holder():
    (finding,) = check({**BUSY, "commands": {"77": "python train.py, user bob"}})
    assert finding.host == "p"
    assert "pid 77 (python train.py, user bob)" in finding.evidence


def test_a_link_that_is_down_only_warns_on_an_a3_whose_super_pod_is_unknown():
    assert "warning npu-link" in verdicts(check({"hccn": hccn(link="DOWN")}, A3))


def test_only_hosts_and_chips_that_talk_are_probed():
    pairs = ping_pairs(plan(), {"p": healthy(1), "d": healthy(2)})
    assert [pair["address"] for pair in pairs["p"]] == [f"203.0.113.2{chip}" for chip in range(4)]
    assert peers_of(plan(), "d") == {"198.51.100.1": 8100}
    assert linked_chips(plan("hosts.p.roles=[prefill, decode]", "hosts.d.roles=[proxy]")) == {}


@pytest.mark.parametrize(
    "change",
    [
        {"claims": [{**CLAIM, "ports": [8100]}]},
        {"claims": [{**CLAIM, "devices": [3]}]},
        socket(8100),
        {"free_bytes": {"/var/tmp": 0}},
    ],
)
def test_no_override_is_advised_for_what_the_launch_would_meet_anyway(change):
    assert "--skip-check" not in override_advice(merged(check(change)))
    assert override_advice(merged(check({**change, "has_address": False}))).endswith(": --skip-check address")


WRITTEN_OUT = "{kv_connector: MooncakeConnectorV1, kv_role: kv_producer, kv_port: 18000}"


@pytest.mark.parametrize(
    "overrides",
    [
        ["kv.pool=mooncake"],
        ["roles.prefill.per_host.p.port=8150"],
        ["roles.prefill={tp: 2, dp: 2, dp_mode: external}"],
        ["roles.prefill.tp=16", "hosts.e={address: 198.51.100.3, roles: [prefill]}"],
        ["engine=sglang", "image=null", "kv=null"],
    ],
)
def test_the_setting_that_is_advised_moves_the_busy_port(overrides):
    before = plan(*overrides)
    for port in {port for process in before.on("p") for port in process.ports}:
        facts = replace(healthy(1), claims=[{**CLAIM, "ports": [port]}])
        (finding,) = check_ports(before, "p", facts)
        setting = re.match(r"Move it with (\S+),", finding.fix)[1]
        assert list(check_ports(plan(*overrides, f"{setting}=19000"), "p", facts)) == [], setting


def test_a_kv_config_that_is_written_out_is_where_its_port_moves():
    (finding,) = check(socket(18000), [f"roles.prefill.args.kv-transfer-config={WRITTEN_OUT}"])
    assert "kv_port in the kv-transfer-config of prefill" in finding.fix
