"""The results of a run, as the tables of docs/reliability.md."""

import signal
import statistics

from tests.chaos.faults import FAULTS
from tests.chaos.schedule import PHASES

DELAYS = {
    "noticed": "from a host's silence to the command's exit 4",
    "unknown": "until `status` reports a silent host as `unknown`",
    "lock_wait": "of the next command, while a dead connection held the lock",
}


def _table(head, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _counts(results, key, kinds):
    for name, kind in kinds.items():
        if group := [result for result in results if getattr(result, key) == name]:
            exits = {result.exit for result in group} - {None}
            codes = sorted(
                {130 if code == -signal.SIGINT else code for code in exits}, key=lambda code: (code < 0, code)
            )
            named = ", ".join("killed" if code < 0 else str(code) for code in codes)
            yield (
                kind.title,
                len(group),
                sum(each.landed for each in group),
                sum(bool(each.error) for each in group),
                named,
            )


def _delays(results):
    for name, title in DELAYS.items():
        if seconds := [getattr(result, name) for result in results if getattr(result, name)]:
            yield title, len(seconds), f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"


def tables(results):
    columns = ("rounds", "hit a running command", "failed", "its exit codes")
    served = [result.requests for result in results if result.requests]
    lines = [result.lines for result in results if result.lines]
    return "\n\n".join(
        [
            _table(("command", *columns), _counts(results, "phase", PHASES)),
            _table(("fault", *columns), _counts(results, "fault", FAULTS)),
            _table(("delay", "cases", "median (s)", "longest (s)"), _delays(results)),
            f"Clients sent {sum(served):,} requests in the {len(served)} rounds that struck only the controller of a "
            f"rolling change.\n`logs -f` showed {sum(lines):,} numbered lines in {len(lines)} rounds.",
        ]
    )
