"""Preflight rules: pure functions from a plan and facts to findings."""

from fleet.checks.finding import CODES, Finding, merged
from fleet.checks.offline import check_offline

__all__ = ["CODES", "Finding", "check_offline", "merged"]
