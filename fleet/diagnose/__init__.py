"""Finds the first cause of a failure in logs. Code finds the line, and the advice comes from YAML files."""

from fleet.diagnose.bundle import write_bundle
from fleet.diagnose.verdict import Cause, Diagnosis, Ending, diagnose

__all__ = ["Cause", "Diagnosis", "Ending", "diagnose", "write_bundle"]
