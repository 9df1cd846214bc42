"""Which revisions are kept, and which one a rollback goes to."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.lifecycle.revisions.choice import KEPT_BYTES, KEPT_REVISIONS, to_keep, ways_back

OUTCOMES = {"v": "verified", "r": "ready", "x": "launched"}


def summaries(words):
    """`v x v1` is a verified revision, one that failed, and a verified rollback to the first."""
    return {
        number: {"outcome": OUTCOMES[word[0]], "restores": int(word[1:]) if word[1:] else None}
        for number, word in enumerate(words.split(), 1)
    }


@pytest.mark.parametrize(
    ("words", "current", "needs_proof", "expected"),
    [
        ("v v x x", 4, True, [2, 1]),
        ("v v x", 2, True, [1]),  # the third was put back
        ("v v v v2", 4, True, [1]),  # a second rollback does not return to the third
        ("v v v1", 3, True, []),
        ("v v v1 x", 4, True, [3, 2, 1]),
        ("v r v", 3, True, [1, 2]),
        ("v r r", 3, False, [2, 1]),
        ("x x", 2, True, []),
    ],
)
def test_the_ways_back(words, current, needs_proof, expected):
    assert ways_back(summaries(words), current, needs_proof) == expected


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from("vrxxxx"), st.integers(1, KEPT_BYTES // 3)), min_size=1, max_size=40))
def test_the_limits_hold_and_never_cost_the_current_revision_or_its_way_back(revisions):
    known = summaries(" ".join(outcome for outcome, _ in revisions))
    sizes = {number: size for number, (_, size) in enumerate(revisions, 1)}
    newest = len(revisions)
    kept = to_keep(known, sizes, in_use={newest, 1})
    assert {1, newest} <= kept and len(kept) <= KEPT_REVISIONS
    for needs_proof in (True, False):
        assert set(ways_back(known, newest, needs_proof)[:1]) <= kept
    assert sum(sizes[number] for number in kept) <= KEPT_BYTES or len(kept) <= 6


def test_the_newest_are_kept_and_a_damaged_newest_keeps_its_number():
    known = summaries("v " * 14)
    assert to_keep(known, dict.fromkeys(range(1, 16), 1), in_use={14}) == set(range(6, 16))
