"""The short form of the fault suite: each fault and each command at least once. `make chaos` is the long one."""

import pytest

from tests.chaos.__main__ import play_all
from tests.chaos.faults import FAULTS
from tests.chaos.schedule import PHASES, draw
from tests.lab import require

SELECTION = {
    "logs": ["cut-link", "kill-ssh"],
    "up": ["ctrl-c", "full-disk", "reboot"],
    "change": ["kill-engine", "corrupt-state", "second-up"],
    "down": ["freeze-host", "kill-supervisor", "recycle-pid"],
    "launch": ["kill-controller"],
    "roll": ["cut-link", "kill-controller", "kill-gateway"],
    "resize": ["kill-ssh"],
    "bad": ["kill-controller"],
    "rollback": ["ctrl-c", "kill-gateway-supervisor"],
    "watch": ["kill-controller", "second-up"],
    "stop": ["freeze-gateway"],
}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_each_fault_and_each_command():
    require("dockerd", "sudo")
    cases = [(phase, fault) for phase, faults in SELECTION.items() for fault in faults]
    results = list(play_all([draw(1, number, *case) for number, case in enumerate(cases)], labs=4))
    assert [result for result in results if result.error] == []
    assert len(results) == len(cases)
    assert {result.phase for result in results} == set(PHASES) and {result.fault for result in results} == set(FAULTS)
