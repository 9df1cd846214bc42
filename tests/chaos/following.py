"""A round that strikes `logs -f`."""

import json
import re
import signal
import time
from collections import defaultdict

from tests.chaos.command import Command
from tests.chaos.turn import NOTICE_SECONDS
from tests.chaos.world import NAME
from tests.lab import wait_for


def follow_logs(turn):
    """`logs -f` goes through an outage, and must show every numbered line once, in order."""
    world, result, fault = turn.world, turn.result, turn.fault
    result.landed = True
    turn.launch()
    turn.command = Command(world.lab, "logs", "-i", NAME, "-f", "-n", 100000, "--json")

    def followed():
        lines = turn.command.out.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
        return _ticks("\n".join(json.loads(line)["text"] for line in lines))

    def written():
        logs = [log for host in world.hosts for log in host.path("/var/tmp").glob(f"fleet-*/{NAME}/*/*/log.0")]
        return _ticks("".join(log.read_text(encoding="utf-8", errors="replace") for log in logs))

    def catch_up():
        goal = {run: len(counts) for run, counts in written().items() if run not in earlier}
        wait_for(
            lambda: all(len(followed()[run]) >= count for run, count in goal.items()),
            "logs -f to catch up",
            90,
            pause=0.3,
        )

    wait_for(lambda: len(followed()) == 4, "a line of each process", 90, pause=0.3)
    earlier = written().keys() - followed().keys()
    for outage in (turn.random.uniform(0, 3), NOTICE_SECONDS if fault.silences else 0):
        time.sleep(turn.random.random())
        heal = fault.strike(turn)
        time.sleep(outage)
        if heal:
            heal()
        if result.fault == "kill-engine":
            wait_for(lambda: len(world.servers(turn.host)) < 2)
            turn.launch()
        catch_up()
    turn.command.send(signal.SIGINT)
    turn.command.wait(60)
    for run, counts in followed().items():
        assert counts == list(range(1, len(counts) + 1)), f"logs -f lost or repeated lines of {run}: {counts}"
        result.lines += len(counts)
    with turn.connected() as deployment:
        turn.patiently(deployment.down)
    turn.check_down()


def _ticks(text):
    counts = defaultdict(list)
    for run, count in re.findall(r"tick (\w+) (\d+) 你好", text):
        counts[run].append(int(count))
    return counts
