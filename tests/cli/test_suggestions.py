"""Only a plausible typo gets a "Did you mean"."""

import pytest

from fleet import samples
from fleet.errors import suggest
from fleet.playbook.keywords import TASK_KEYWORDS
from fleet.tasks.catalog import catalog

NAMES = [*TASK_KEYWORDS, *catalog(), *samples(), "ascend-a3", "node-1", "tp", "port-busy"]


@pytest.mark.parametrize(
    "word", ["systemd", "mount", "a2-4node", "service", "user", "apt", "cron", "find", "ascend-a4", "node-2", "ep", ""]
)
def test_another_name_gets_the_list(word):
    assert suggest(word, NAMES).startswith("Use one of: ")


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("sysclt", "sysctl"),
        ("untill", "until"),
        ("a5-4nodes", "a5-4node"),
        ("A5_4node", "a5-4node"),
        ("ascend-a33", "ascend-a3"),
        ("line_in_file", "lineinfile"),
        ("tpp", "tp"),
    ],
)
def test_a_typo_gets_the_name(word, meant):
    assert suggest(word, NAMES) == f"Did you mean '{meant}'?"


def test_a_long_list_is_cut():
    assert suggest("node-500", [f"node-{number}" for number in range(100, 200)]).endswith("node-179, and 20 more.")
