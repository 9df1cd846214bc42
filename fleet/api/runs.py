"""The stored runs of `bench` and `sweep`. No host is touched."""

from __future__ import annotations

from fleet.measure import comparison
from fleet.measure import runs as stored
from fleet.measure.results import Run


def runs() -> list[Run]:
    """Those of all deployments, oldest first."""
    return stored.load_all()


def compare(before: str | int, after: str | int) -> comparison.Comparison:
    """What differs between two runs: in settings, in speed and in answers."""
    return comparison.compare(stored.load(before), stored.load(after))
