"""`shutdown` is a stand-in that leaves a note, and the lab then takes the host's power away."""

import pytest

from tests.lab import wait_for
from tests.playbook.support import play


def with_shutdown(lab, script):
    host = lab.add()
    host.run("rm -f /usr/sbin/shutdown")
    host.write("/usr/sbin/shutdown", f'#!/bin/sh\necho "$@" > /asked\n{script}\n', 0o755)
    return host


def test_the_play_goes_on_once_the_host_has_booted_again(lab, tmp_path):
    host = with_shutdown(lab, "")
    host.write("/run/before", "")
    path = play(tmp_path, "ping:", "reboot: {msg: it's $HOME}", "command: test ! -e /run/before", "ping:")
    process = lab.start_fleet("run", path, "-i", lab.inventory())
    wait_for(lambda: host.path("/asked").exists() and host.read("/asked"), "shutdown")
    host.reboot()
    shown = "".join(process.communicate(timeout=100))
    assert process.returncode == 0, shown
    assert host.read("/asked") == "-r 0 it's $HOME\n"


@pytest.mark.parametrize(
    ("script", "words"), [("", "has not come back"), ("echo not allowed >&2; exit 1", "refused: not allowed")]
)
def test_a_host_that_does_not_reboot_fails(lab, tmp_path, script, words):
    with_shutdown(lab, script)
    path = play(tmp_path, "reboot: {reboot_timeout: 1}")
    assert words in lab.fleet("run", path, "-i", lab.inventory(), expect=1).stdout


def test_a_dry_run_reboots_nothing(lab, tmp_path):
    host = with_shutdown(lab, "")
    assert "changed=1" in lab.fleet("run", play(tmp_path, "reboot:"), "-i", lab.inventory(), "--check").stdout
    assert not host.path("/asked").exists()
