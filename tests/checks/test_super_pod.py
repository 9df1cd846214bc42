"""A3's two networks, from what the real probes read of the stand-in npu-smi and hccn_tool."""

from dataclasses import replace

import pytest

from fleet.checks.npu_network import check_npu_network, linked_chips, ping_pairs
from fleet.facts import HostFacts, SuperPod, parse_super_pod
from fleet.remote.checks import inspect_host
from fleet.sim.host_files import NPU_FAULTS_FILE, write_files, write_host_files
from fleet.sim.standins.host import SUPER_POD_FILE
from tests.checks.support import plan, verdicts

NO_ROCE = {"etc/hccn.conf": ""}
OTHER_POD = {SUPER_POD_FILE: "7 1\n"}
SMALL = ["hardware=ascend-a3", "image=null", "roles.prefill.tp=2", "roles.decode.dp=1"]


def fault(line):
    return {NPU_FAULTS_FILE: f"{line}\n"}


@pytest.fixture
def examine(tmp_path, monkeypatch):
    def examine(files, overrides=()):
        """`files` are laid over the host p. Returns the findings, and which ping each host tried on which."""
        planned, facts = plan(*SMALL, *overrides), {}
        monkeypatch.setenv("PATH", "")
        for number, (host, chips) in enumerate(linked_chips(planned).items(), 1):
            write_host_files(tmp_path / host, "ascend-a3", number=number)
            write_files(tmp_path / host, files if host == "p" else {})
            monkeypatch.setenv("FLEET_ROOT", str(tmp_path / host))
            facts[host] = HostFacts(**inspect_host.inspect("127.0.0.1", [], {}, chips, super_pod=True))
        for host, pairs in ping_pairs(planned, facts).items():
            monkeypatch.setenv("FLEET_ROOT", str(tmp_path / host))
            facts[host] = replace(facts[host], pings=inspect_host.ping(pairs))
        tried = {(host, ping["query"], ping["peer"]) for host, seen in facts.items() for ping in seen.pings}
        return verdicts(check_npu_network(planned, facts)), tried

    return examine


@pytest.mark.parametrize(
    ("expected", "query", "files", "overrides"),
    [
        ([], "hccs_ping", NO_ROCE, []),
        (["error npu-ping"], "hccs_ping", fault("hccs_1=lost"), []),
        (["warning npu-ping"], "hccs_ping", fault("hccs_1=lossy"), []),
        (["warning npu-ping"], "hccs_ping", fault("hccs_1=unsent"), []),
        (["warning npu-link", "warning npu-ping"], "hccs_ping", fault("hccs_0=down"), []),
        (["warning probe-failed"], "hccs_ping", fault("hccs_1=refused"), []),
        ([], "ping", {**OTHER_POD, **fault("hccs_1=lost")}, []),
        (["error npu-ping"], "ping", {**OTHER_POD, **fault("roce_1=lost")}, []),
        (["error npu-link", "warning hccn-conf", "warning probe-failed"], "ping", {**OTHER_POD, **NO_ROCE}, []),
        (["error npu-ping"], "ping", {SUPER_POD_FILE: "0 1023\n", **fault("roce_1=lost")}, []),
        (["warning npu-link"], "ping", {SUPER_POD_FILE: "0 2\n"}, []),
        (["warning probe-failed", "warning npu-ping"], "ping", {SUPER_POD_FILE: "", **fault("roce_1=lost")}, []),
        ([], "ping", fault("hccs_1=lost"), ["hosts.p.env.HCCL_LOGIC_SUPERPOD_ID=p"]),
        ([], "ping", fault("hccs_1=lost"), ["env.HCCL_INTER_HCCS_DISABLE=TRUE"]),
    ],
)
def test_rule(examine, expected, query, files, overrides):
    found, tried = examine(files, overrides)
    assert found == set(expected)
    assert {each for each in tried if each[0] == "p"} == {("p", query, "d")}


def test_hosts_ping_over_hccs_within_a_super_pod_and_over_roce_beyond_it(examine):
    found, tried = examine(OTHER_POD, ["hosts.e={address: 198.51.100.3, roles: [decode]}"])
    assert found == set()
    assert tried == {
        ("p", "ping", "d"), ("d", "ping", "p"), ("e", "ping", "p"), ("d", "hccs_ping", "e"), ("e", "hccs_ping", "d"),
    }  # fmt: skip


def test_a_vnic_that_cannot_be_read_is_no_pass():
    outputs = {"tls": "tls switch[0]", "vnic": "vnic link status: UP\nvnic address in a new form"}
    facts = {
        host: HostFacts(hccn_conf="", hccn={"0": outputs}, spod_info=f"Super Pod ID : 0\nServer Index : {index}")
        for index, host in enumerate("pd")
    }
    assert verdicts(check_npu_network(plan(*SMALL), facts)) == {"warning probe-failed"}


def test_a_super_pod_is_read_whole_or_not_at_all():
    assert parse_super_pod("SDID : 8388608\nSuper Pod Size : 384\nSuper Pod ID : 5\nServer Index : 2") == SuperPod(5, 2)
    assert parse_super_pod("Super Pod ID : 5") is None
