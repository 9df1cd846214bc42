"""What a release stored opens in every later one. A file in stored/ is never edited; a new format adds one.

Each holds the files of a controller and two hosts after `up` of a3-2node on stand-in engines, without its image,
and after decode's engine was killed. Scripts and copies of the supervisor are left out.
In revisions-1.json that `up` changed a flag of decode. Only a3-1 has the revisions, and their login is out of date.
"""

import json
import os
from pathlib import Path

import pytest

import fleet
from tests.lab.furnished import furnish_host

STORED = sorted(Path(__file__).with_name("stored").glob("*.json"))


def restore(lab, stored):
    """The hosts as they would be had every process been killed: the records and the tuning are still there."""
    snapshot = json.loads(stored.read_text(encoding="utf-8").replace("/LAB", str(lab.folder)))
    for name, text in snapshot.pop("controller").items():
        path = Path(os.environ["FLEET_HOME"], name)
        path.parent.mkdir(parents=True)
        path.write_text(text, encoding="utf-8")
    hosts = lab.add_all(list(snapshot))
    untuned = hosts[0].tuning()
    for host in hosts:
        furnish_host(host, model="/weights/Kimi-K2.5-W4A8", quantization="ascend")
        boot = host.read("/proc/sys/kernel/random/boot_id").strip()
        for name, text in snapshot[host.name].items():
            host.write(name, text.replace("BOOT-ID", boot))
        host.path("/var/tmp/fleet-0").chmod(0o700)
        assert host.tuning() != untuned
    return hosts, untuned


def settings_of_latest_attempts(hosts):
    records = [path for host in hosts for path in sorted(host.path("/var/tmp").glob("fleet-0/*/*/*/attempt.json"))]
    return {spec["id"]: spec["settings"] for spec in (json.loads(path.read_text())["spec"] for path in records)}


@pytest.fixture(autouse=True)
def _as_the_owner(monkeypatch):
    monkeypatch.setenv("FLEET_OWNER", "owner@controller")


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.stem)
def test_stored_records_are_read_launched_again_unchanged_and_taken_down(lab, stored):
    hosts, untuned = restore(lab, stored)
    with fleet.find() as deployment:
        status = deployment.status()
        assert (status.name, status.owner, status.endpoint) == ("kimi-pd", "owner@controller", "http://10.77.0.11:8008")
        assert [(p.role, p.host, p.port, len(p.devices), p.attempts) for p in status.processes] == [
            ("prefill", "a3-0", 1025, 16, 1),
            ("decode", "a3-1", 1026, 16, 1),
            ("proxy", "a3-0", 8008, 0, 1),
        ]
        assert status.processes[1].detail.startswith("was killed by SIGKILL")
        assert any("Application startup complete" in line.text for line in deployment.logs("decode"))
        inventory = lab.folder / "as-launched.yaml"
        inventory.write_text(deployment.show(), encoding="utf-8")

    before = settings_of_latest_attempts(hosts)
    with fleet.load(inventory) as deployment:
        deployment.up()
        assert [process.attempts for process in deployment.status().processes] == [2, 2, 2]
        after = settings_of_latest_attempts(hosts)
        # Were a stored setting derived differently now, upgrading fleet would restart what runs.
        assert {process: {key: after[process][key] for key in old} for process, old in before.items()} == before
        deployment.down()
    assert [host.tuning() for host in hosts] == [untuned, untuned]


def test_a_record_from_a_later_release_is_refused_and_left_as_it_is(lab):
    (host, _), _ = restore(lab, STORED[0])
    path = "/var/tmp/fleet-0/kimi-pd/deployment.json"
    host.write(path, newer := json.dumps({**json.loads(host.read(path)), "format": 99}))
    assert "upgrade fleet" in lab.fleet("down", expect=4).stderr
    assert host.read(path) == newer


def test_stored_revisions_are_listed_and_launched_again(lab):
    hosts, _ = restore(lab, Path(__file__).with_name("stored") / "revisions-1.json")
    with fleet.find() as deployment:
        first, second = deployment.history()
        assert [(one.revision, one.verified, one.current) for one in (first, second)] == [
            (1, True, False),
            (2, True, True),
        ]
        assert second.changes == [fleet.Change("decode.0", "restart", ("--max-num-seqs: 32 → 7",))]
        assert deployment.rollback().changed == 3
        assert deployment.history()[-1].verified and hosts[1].processes("--max-num-seqs 32")
