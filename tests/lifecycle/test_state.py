"""Which connection a recorded host is, and which record counts."""

import pytest

from fleet.errors import Unreachable
from fleet.lifecycle.state import DeploymentState
from fleet.remote.types import DeploymentRecord
from tests.lifecycle.support import report, spec

ENTRY = {"address": "10.0.0.1", "ssh": {"host": "10.0.0.1", "user": "root"}}
ALIAS = {"address": "box", "ssh": {"host": "box"}}


def record(**fields):
    return {
        **dict.fromkeys(DeploymentRecord.__required_keys__),
        "serial": 1,
        "processes": [],
        "hosts": {"a3-0": ENTRY},
        **fields,
    }


def survey(deployment=None, processes=(), machine="m"):
    return {"machine_id": machine, "deployment": deployment, "processes": list(processes), "claims": []}


MATCHES = {
    "the same name and login": ({"a3-0": ENTRY}, None, "a3-0"),
    "another name for the same login": ({"mine": ENTRY}, None, "mine"),
    "another key file": ({"mine": {**ENTRY, "ssh": {**ENTRY["ssh"], "key": "/k"}}}, None, "mine"),
    "its own name wins": ({"mine": ENTRY, "a3-0": ENTRY}, None, "a3-0"),
    "another account": ({"a3-0": {**ENTRY, "ssh": {**ENTRY["ssh"], "user": "bob"}}}, None, None),
    "the same name for another machine": ({"a3-0": ALIAS}, None, None),
    "an alias, and the host says who it is": ({"box": ALIAS}, "a3-0", "box"),
    "an alias, and the host says that it is another": ({"box": ALIAS}, "a3-1", None),
}


@pytest.mark.parametrize(("hosts", "here", "expected"), MATCHES.values(), ids=MATCHES)
def test_find_connection(hosts, here, expected):
    state = DeploymentState("demo", hosts, {name: survey(record(here=here)) for name in hosts})
    assert state.find_connection("a3-0") == expected


def test_the_local_record_counts_only_where_the_hosts_cannot_speak():
    def serial(stored, errors):
        return DeploymentState("demo", {}, {"h": survey(stored)}, errors, record(serial=9)).record["serial"]

    assert serial(record(), {}) == 1
    assert serial(record(), {"other": Unreachable("no answer")}) == 9
    assert serial(None, {}) == serial({"damaged": True}, {}) == 9


def test_two_names_for_one_machine_report_a_process_once():
    reports = [report(spec(host="h2"))]
    state = DeploymentState("demo", {}, {"h1": survey(None, reports), "h2": survey(None, reports)})
    assert [(process.id, process.host) for process in state.processes] == [("a.0.0", "h2")]
