"""From logs to the first cause of a failure. The line is found by structure; advice is data."""

from fleet.diagnose.bundle import write_bundle
from fleet.diagnose.verdict import Cause, Diagnosis, Ending, diagnose

__all__ = ["Cause", "Diagnosis", "Ending", "diagnose", "write_bundle"]
