"""From logs to the first cause of a failure. The line is found by structure; advice is data."""

from fleet.diagnose.bundle import write_bundle
from fleet.diagnose.verdict import Cause, Diagnosis, diagnose

__all__ = ["Cause", "Diagnosis", "diagnose", "write_bundle"]
