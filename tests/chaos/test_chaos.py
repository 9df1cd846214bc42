"""The short form of the fault suite: one round of each fault. `make chaos` is the long one."""

import pytest

from tests.chaos.__main__ import play_all
from tests.chaos.faults import FAULTS
from tests.lab import require


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_one_round_of_each_fault():
    require("dockerd", "sudo")
    numbers = [-2, -1, *range(len(FAULTS))]
    results = list(play_all(seed=1, numbers=numbers, labs=4))
    assert [result for result in results if result.error] == []
    assert sorted(result.number for result in results) == numbers
