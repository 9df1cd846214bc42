"""Claims and originals on a lab host, among real accounts: bob has no sudo, and carol needs no password for it."""

import json
import subprocess
import sys

import pytest

from tests.prepare.support import prepare, serving
from tests.product import test_upgrade

release = test_upgrade.release  # a fixture
CLEAR_OUT = "rm -rf /var/tmp/fleet-* /run/fleet; true"


@pytest.fixture
def host(lab):
    return lab.add("a")


def released_fleet(release, *words, expect=0):
    done = subprocess.run([sys.executable, "-m", "fleet", *words], cwd=release, capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def job(lab, user, chip, swappiness=None, name=None):
    tuning = {"tuning": {"sysctl": {"vm.swappiness": swappiness}}} if swappiness is not None else {}
    roles = {"job": {"hosts": ["a"], "command": ["sleep", "600"], "devices": [chip]}}
    hosts = {"a": {"hardware": "vastai-va16"}}
    for number in range(4):
        lab.hosts["a"].write(f"/dev/vacc{number}", "", 0o666)
    return lab.inventory(name or user, hosts=hosts, ssh=lab.ssh(user), roles=roles, **tuning)


def tuned(lab, user, swappiness=1):
    return serving(lab, user, [lab.hosts["a"]], ssh=lab.ssh(user), tuning={"sysctl": {"vm.swappiness": swappiness}})


def swappiness(host):
    return host.tuning()["vm/swappiness"]


def test_the_account_that_came_first_cannot_remove_the_originals_or_a_claim_on_a_knob(lab, host):
    prepare(tuned(lab, "bob", 60), "tune", "restore")
    prepare(tuned(lab, "carol"), "tune")
    host.run(CLEAR_OUT, user="bob")
    assert "carol" in prepare(tuned(lab, "root", 2), "tune", "restore").warnings[0]
    assert swappiness(host) == "1"
    host.run("rm -r /var/tmp/fleet-ledger")
    prepare(tuned(lab, "carol"), "restore")
    assert swappiness(host) == "60"


def test_claims_and_originals_in_anothers_name_count_for_nothing(lab, host):
    boot = host.read("/proc/sys/kernel/random/boot_id").strip()
    claim = {"boot": boot, "knobs": {"vm.swappiness": {"value": "9", "since": 1}}}
    originals = {"boot": boot, "knobs": {"vm.swappiness": {"files": {"/proc/sys/vm/swappiness": {"was": "9"}}}}}
    host.run("mkdir -m 755 /var/tmp/fleet-ledger /var/tmp/fleet-claims-0-a", user="bob")
    host.run("cat >/var/tmp/fleet-ledger/2001-alice.tuning", user="bob", stdin=json.dumps(claim))
    host.run("cat >/var/tmp/fleet-ledger/tuning.originals", user="bob", stdin=json.dumps(originals))
    assert not prepare(tuned(lab, "root"), "tune").warnings
    assert swappiness(host) == "1" and not host.out("ls /var/tmp/fleet-claims-0-a")
    prepare(tuned(lab, "root"), "restore")
    assert swappiness(host) == "60"


@pytest.mark.slow
def test_the_account_that_came_first_cannot_remove_or_block_a_claim_on_chips(lab, host):
    host.run("mkdir -m 700 /var/tmp/fleet-ledger", user="bob")
    lab.fleet("up", job(lab, "alice", 0))
    host.run(CLEAR_OUT, user="bob")
    assert "alice" in lab.fleet("up", job(lab, "carol", 0), expect=3).stderr
    lab.fleet("down", "-i", "alice")
    lab.fleet("up", job(lab, "carol", 0))
    lab.fleet("down", "-i", "carol")
    assert not list(host.path("/var/tmp").glob("fleet-*/*.claim"))


@pytest.mark.slow
def test_down_without_sudo_warns_and_a_later_run_with_root_restores(lab, host):
    lab.fleet("up", job(lab, "root", 0, swappiness=1))
    lab.fleet("up", job(lab, "bob", 1, swappiness=1))
    lab.fleet("down", "-i", "root")
    assert "restoring vm.swappiness needs root" in lab.fleet("down", "-i", "bob").stdout
    assert swappiness(host) == "1" and not host.processes("sleep 600")
    assert lab.fleet("down").stdout == "Nothing is up.\n"
    lab.fleet("up", job(lab, "root", 0, name="untuned"))
    assert swappiness(host) == "60"


@pytest.mark.slow
def test_what_the_release_stored_is_seen_kept_safe_and_restored(lab, host, release):
    released_fleet(release, "up", job(lab, "bob", 1))
    released_fleet(release, "up", inventory := job(lab, "root", 0, swappiness=1))
    assert "root" in lab.fleet("up", job(lab, "alice", 0), expect=3).stderr
    assert json.loads(lab.fleet("up", inventory, "--json").stdout)["changed"] == 0
    host.run("rm -rf /var/tmp/fleet-ledger", user="bob", check=False)
    lab.fleet("up", job(lab, "alice", 0), expect=3)
    lab.fleet("down", "-i", "root")
    assert swappiness(host) == "60" and not list(host.path("/var/tmp").glob("fleet-*/*.claim"))


@pytest.mark.slow
def test_a_colleague_on_the_release_sees_our_claims_and_can_take_us_down(lab, host, release):
    lab.fleet("up", job(lab, "root", 0, swappiness=1))
    assert "root" in released_fleet(release, "up", job(lab, "alice", 0), expect=3).stderr
    assert "asked first" in released_fleet(release, "up", job(lab, "carol", 1, swappiness=2)).stdout
    released_fleet(release, "down", "-i", "carol")
    assert swappiness(host) == "1"
    released_fleet(release, "down", "-i", "root")
    assert swappiness(host) == "60"

    host.write("/proc/sys/vm/swappiness", "30\n")
    lab.fleet("up", job(lab, "root", 0, swappiness=3, name="next"))
    assert swappiness(host) == "3"
    lab.fleet("down", "-i", "next")
    assert swappiness(host) == "30"
