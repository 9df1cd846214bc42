"""One round: start a command, strike at a random point, heal, and hold fleet to its promises."""

import json
import random
import re
import signal
import time
import traceback
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import fleet
from fleet.errors import Refused
from tests.chaos.faults import FAULTS
from tests.chaos.world import NAME
from tests.lab import wait_for

NOTICE_SECONDS = 30
# Packets that the controller sends during an undisturbed command. Unlike time, they do not depend on the load.
PACKETS = {"up": 105, "change": 110, "down": 70}
LOG_FAULTS = ("kill-ssh", "cut-link", "kill-engine", "freeze-host")


@dataclass
class Result:
    seed: int
    number: int
    fault: str
    phase: str = ""
    notes: list[str] = field(default_factory=list)
    landed: bool = False  # the command was running, and there was something to strike
    exit: int | None = None
    noticed: float | None = None  # seconds from a host's silence to the command's exit 4
    unknown: float | None = None  # seconds that `status` took to call a silent host unknown
    lock_wait: float = 0
    lines: int = 0
    error: str = ""


def packets_sent():
    line = next(line for line in Path("/proc/thread-self/net/dev").read_text().splitlines() if "eth0:" in line)
    return int(line.split(":")[1].split()[9])


def is_threaded(pid):
    return "Threads:\t1\n" not in Path(f"/proc/{pid}/status").read_text()


class Turn:
    """What a seed and a number decide, and what the fault may use."""

    def __init__(self, world, result):
        self.world, self.result = world, result
        self.random = random.Random(f"{result.seed}/{result.number}")
        self.host = self.random.choice(world.hosts)
        self.user = self.random.choice(["root", "root", "carol"])
        self.stubborn = self.random.random() < 0.15
        self.inventory = world.inventory(self.user, 0, self.stubborn)
        self.command = None
        self.missed = self.rebooted = self.rival_refused = False
        self.strangers = []
        self.note(f"{self.host.name} as {self.user}" + ", ignoring TERM" * self.stubborn)

    def note(self, text):
        self.result.notes.append(text)

    def add_bystander(self, pid, command):
        self.world.bystanders[self.host.name][pid] = command
        self.strangers.append(pid)

    def patiently(self, verb):
        """A lock outlives a dead link until the host's end misses the heartbeat, and no longer."""
        began = time.monotonic()
        while True:
            try:
                with fleet.load(self.inventory) as deployment:
                    return getattr(deployment, verb)()
            except Refused:
                self.result.lock_wait = time.monotonic() - began
                if self.result.lock_wait > NOTICE_SECONDS:
                    raise
                time.sleep(1)

    def converge(self):
        self.patiently("up")
        with fleet.load(self.inventory) as deployment:
            self.world.check_up(deployment)
            assert deployment.up().changed == 0, "a second up changed something"

    def clean_up(self):
        self.patiently("down")
        self.world.check_down()
        self.host.kill(*self.strangers)
        for pid in self.strangers:
            del self.world.bystanders[self.host.name][pid]


def play(world, result):
    turn, fault = Turn(world, result), FAULTS[result.fault]
    result.phase = turn.random.choice(["up", "up", "change", "down", "down"])
    point, pause = turn.random.random(), turn.random.choice([0, 0.2, 1]) * turn.random.random()
    mends_first = turn.random.random() < 0.7
    turn.note(f"at {point:.0%}")
    if result.phase != "up":
        turn.patiently("up")
    if result.phase == "change":
        world.inventory(turn.user, 1, turn.stubborn)

    goal = packets_sent() + 1 + point * PACKETS[result.phase]
    turn.command = command = world.lab.start_fleet(
        *(["down", "-i", NAME] if result.phase == "down" else ["up", turn.inventory])
    )
    # Stray packets of the last command must not time a strike at an interpreter that is still starting.
    while command.poll() is None and (packets_sent() < goal or not is_threaded(command.pid)):
        time.sleep(0.005)
    time.sleep(pause)
    turn.note(f"{sum(len(world.servers(host)) for host in world.hosts)} of 4 running")
    running, struck = command.poll() is None, time.monotonic()
    heal = fault.strike(turn)
    result.landed = running and not turn.missed

    output = "".join(command.communicate(timeout=180))
    result.exit = command.returncode
    if fault.silences and result.exit == 4:
        result.noticed = time.monotonic() - struck
    check_exit(turn, fault, output)
    if fault.silences and result.phase != "up" and turn.random.random() < 0.5:
        result.unknown = time_to_unknown(turn)
    if heal:
        heal()
    if turn.rebooted:
        world.settle_bystanders()

    if mends_first:
        turn.converge()
    turn.clean_up()
    slowest = max(result.noticed or 0, result.unknown or 0)
    assert slowest <= NOTICE_SECONDS, f"a silent host went unreported for {slowest:.1f} s"


def check_exit(turn, fault, output):
    result = turn.result
    assert "Traceback" not in output and result.exit in (0, *fault.exits), f"exit {result.exit}:\n{output}"
    assert result.exit != 4 or turn.host.name in output.partition("✗")[2], f"exit 4 names no host:\n{output}"
    assert result.exit != 3 or not turn.rival_refused, "each of two commands was refused for the other"
    if result.phase == "down" and result.exit in (0, 4) and result.fault != "second-up":
        answering = [host for host in turn.world.hosts if result.exit == 0 or host is not turn.host]
        left = [process for host in answering for process in turn.world.servers(host)]
        assert not left, f"down exited with {result.exit} and left {left}:\n{output}"


def time_to_unknown(turn):
    began = time.monotonic()
    with fleet.load(turn.inventory) as deployment:
        states = {process.state for process in deployment.status().processes if process.host == turn.host.name}
    assert states == {"unknown"}, f"status calls a silent host's processes {states}"
    return time.monotonic() - began


def follow_logs(world, result):
    """`logs -f` goes through an outage, and must show every numbered line once, in order."""
    turn, fault = Turn(world, result), FAULTS[result.fault]
    result.phase, result.landed = "logs", True
    turn.patiently("up")
    capture = world.lab.folder / "followed"
    with capture.open("wb") as file:
        turn.command = world.lab.start_fleet("logs", "-i", NAME, "-f", "-n", 100000, "--json", stdout=file)

    def followed():
        lines = capture.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
        return _ticks("\n".join(json.loads(line)["text"] for line in lines))

    def written():
        logs = [log for host in world.hosts for log in host.path("/var/tmp").glob(f"fleet-*/{NAME}/*/*/log.0")]
        return _ticks("".join(log.read_text(encoding="utf-8", errors="replace") for log in logs))

    def catch_up():
        goal = {run: len(counts) for run, counts in written().items() if run not in earlier}
        wait_for(lambda: all(len(followed()[run]) >= count for run, count in goal.items()), "logs -f to catch up", 90)

    wait_for(lambda: len(followed()) == 4, "a line of each process", 90)
    earlier = written().keys() - followed().keys()
    for outage in (turn.random.uniform(0, 3), NOTICE_SECONDS if fault.silences else 0):
        time.sleep(turn.random.random())
        heal = fault.strike(turn)
        time.sleep(outage)
        if heal:
            heal()
        if result.fault == "kill-engine":
            wait_for(lambda: len(world.servers(turn.host)) < 2)
            turn.patiently("up")
        catch_up()
    turn.command.send_signal(signal.SIGINT)
    turn.command.wait(60)
    for run, counts in followed().items():
        assert counts == list(range(1, len(counts) + 1)), f"logs -f lost or repeated lines of {run}: {counts}"
        result.lines += len(counts)
    turn.clean_up()


def _ticks(text):
    counts = defaultdict(list)
    for run, count in re.findall(r"tick (\w+) (\d+) 你好", text):
        counts[run].append(int(count))
    return counts


def run(world, seed, number):
    """Rounds from 0 up strike `up` and `down`; those below 0 strike `logs -f`. A failure is in the result."""
    names = list(FAULTS) if number >= 0 else LOG_FAULTS
    result = Result(seed, number, names[(number if number >= 0 else ~number) % len(names)])
    try:
        (play if number >= 0 else follow_logs)(world, result)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        result.error = f"in {' > '.join(frame.name for frame in frames[1:5])}: {type(error).__name__}: {error}"
    return result
