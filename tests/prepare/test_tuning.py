"""Tuning, on files that stand where the kernel's are: under FLEET_ROOT, and on a lab host for what needs users."""

import json
import os
import shutil

import pytest

from fleet.errors import Failed
from fleet.remote import ledger
from fleet.remote.prepare import tuning, tuning_records
from tests.lab import PASSWORD
from tests.prepare.support import prepare, serving, write

SWAPPINESS = "proc/sys/vm/swappiness"
CPUS = [f"sys/devices/system/cpu/cpu{number}/cpufreq/scaling_governor" for number in (0, 1)]
BOOT = "proc/sys/kernel/random/boot_id"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_ROOT", str(tmp_path))
    return write(tmp_path, {SWAPPINESS: "60\n", CPUS[0]: "ondemand\n", CPUS[1]: "powersave\n", BOOT: "first\n"})


def tune(name, wanted):
    found = tuning.record_request(name, wanted)
    if found["steps"]:
        found = tuning.apply_request(os.getuid(), name, wanted)
        tuning.record_request(name, wanted)
    return found


def read(root, *paths):
    return " ".join((root / path).read_text().strip() for path in paths)


def test_each_cpu_gets_its_own_original_back(root):
    tune("one", {"governor": "performance", "vm.swappiness": "0"})
    assert read(root, *CPUS, SWAPPINESS) == "performance performance 0"
    assert not tune("one", {"governor": "performance", "vm.swappiness": "0"})["steps"]
    tune("one", {"vm.swappiness": "10"})
    assert read(root, *CPUS, SWAPPINESS) == "ondemand powersave 10"
    tune("one", {})
    assert read(root, SWAPPINESS) == "60"
    assert [path.name for path in [*root.glob("var/tmp/*/*"), *root.glob("run/*/*")]] == ["tuning.lock"]


def test_the_first_request_wins_and_the_last_one_restores(root):
    tune("one", {"vm.swappiness": "0"})
    (warning,) = tune("two", {"vm.swappiness": "10"})["warnings"]
    assert "one" in warning
    assert not tune("one", {"vm.swappiness": "0"})["warnings"]
    tune("one", {})
    assert read(root, SWAPPINESS) == "0"
    tune("two", {"vm.swappiness": "10"})
    assert read(root, SWAPPINESS) == "10"
    tune("two", {})
    assert read(root, SWAPPINESS) == "60"


def test_a_value_that_someone_else_has_set_since_is_left(root):
    tune("one", {"vm.swappiness": "0"})
    write(root, {SWAPPINESS: "33"})
    tune("one", {})
    assert read(root, SWAPPINESS) == "33"


def test_a_value_that_does_not_take_leaves_all_as_it_was(root):
    tune("one", {"vm.swappiness": "0"})
    with pytest.raises(ValueError, match="refused"):
        tuning._set(tuning._originals(), "vm.swappiness", [str(root / SWAPPINESS), str(root / "proc")], "7")
    assert read(root, SWAPPINESS) == "0"
    tune("one", {})
    assert read(root, SWAPPINESS) == "60"


def test_an_original_that_the_kernel_refuses_is_a_warning_once(root, monkeypatch):
    def refuse(file, value):
        raise ValueError(f"the kernel refused {value}")

    tune("one", {"vm.swappiness": "0"})
    monkeypatch.setattr(tuning, "_write", refuse)
    assert tune("one", {}) == {"steps": [], "warnings": ["vm.swappiness is not restored: the kernel refused 60"]}
    assert not tune("one", {})["warnings"]


def test_requests_and_originals_of_another_boot_are_forgotten(root):
    tune("one", {"vm.swappiness": "0"})
    write(root, {BOOT: "second", SWAPPINESS: "30"})
    assert not tune("two", {"vm.swappiness": "10"})["warnings"]
    tune("two", {})
    assert read(root, SWAPPINESS) == "30"


def test_a_controller_killed_between_release_and_restore_loses_nothing(root):
    tune("one", {"vm.swappiness": "0"})
    tuning.record_request("one", {})
    tune("one", {})
    assert read(root, SWAPPINESS) == "60"


@pytest.mark.parametrize("name", ["one.tuning", *tuning_records.ORIGINALS])
def test_one_damaged_file_loses_nothing(root, name):
    tune("one", {"vm.swappiness": "0"})
    shutil.rmtree(ledger.shared())
    (path,) = root.rglob(name)
    path.write_bytes(bytes(100))
    tune("one", {})
    assert read(root, SWAPPINESS) == "60"


def test_a_missing_knob_is_a_warning_unless_debugfs_has_it(root):
    wanted = {"kernel.sched_migration_cost_ns": "50000"}
    assert "has no kernel.sched_migration_cost_ns" in tune("one", wanted)["warnings"][0]
    write(root, {"sys/kernel/debug/sched/migration_cost_ns": "500000"})
    assert not tune("one", wanted)["warnings"]
    assert read(root, "sys/kernel/debug/sched/migration_cost_ns") == "50000"


def test_checking_and_restoring_nothing_write_nothing(root):
    assert tuning.record_request("one", {"vm.swappiness": "0"}, check=True)["steps"]
    assert not tuning.record_request("one", {})["steps"]
    assert not (root / "var").exists()


@pytest.mark.parametrize("knobs", [None, [], {"vm.swappiness": 3}, {"vm.swappiness": {"value": "1", "since": "x"}}])
def test_damaged_requests_are_ignored(root, knobs):
    damaged = json.dumps({"boot": "first", "knobs": knobs})
    write(root, {"var/tmp/fleet-ledger/9-x.tuning": damaged, "var/tmp/fleet-ledger/9-y.tuning": b"\xff{"})
    assert not tune("one", {"vm.swappiness": "0"})["warnings"]
    assert read(root, SWAPPINESS) == "0"


def test_users_share_a_knob_and_sudo_is_used_only_to_change_it(lab, monkeypatch):
    host = lab.add("a")
    monkeypatch.setenv("LAB_PASSWORD", PASSWORD)
    before = host.tuning()

    def of(user, value=0, **login):
        sysctl = {"vm.swappiness": value}
        return serving(lab, user, [host], ssh={**lab.ssh(user), **login}, tuning={"sysctl": sysctl})

    with pytest.raises(Failed, match=r"changing vm\.swappiness needs root"):
        prepare(of("bob", 5), "tune")
    assert prepare(of("alice", password_env="LAB_PASSWORD"), "tune").changed
    assert not prepare(of("bob"), "tune").changed
    assert "alice" in prepare(of("carol", 10), "tune").warnings[0]
    for user in ("alice", "bob"):
        assert not prepare(of(user), "restore").changed
        assert host.tuning()["vm/swappiness"] == "0"
    assert prepare(of("carol"), "restore").changed
    assert host.tuning() == before


@pytest.mark.slow
def test_a_host_that_leaves_the_inventory_gets_its_settings_back(lab):
    a, b = lab.add_all(["a", "b"])
    for host in (a, b):
        roles = {"web": {"hosts": [host.name], "command": ["sleep", "600"]}}
        lab.fleet("up", lab.inventory(hosts={host.name: {}}, roles=roles, tuning={"sysctl": {"vm.swappiness": 1}}))
    assert [host.tuning()["vm/swappiness"] for host in (a, b)] == ["60", "1"]
