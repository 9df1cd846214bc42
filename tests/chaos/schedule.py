"""Which command each round strikes, and with which fault. A seed and a number decide it."""

import random
from dataclasses import dataclass, field

from tests.chaos.faults import FAULTS

LOG_FAULTS = ("kill-ssh", "cut-link", "kill-engine", "freeze-host")
BOXED_SHARE = 0.03


@dataclass(frozen=True)
class Phase:
    title: str
    share: int  # of the rounds
    # What the controller sends during the undisturbed command. Unlike time, it hardly depends on the load.
    packets: int
    gated: bool = True


PHASES = {
    "up": Phase("a first `up`, without a gateway", 3, 135, gated=False),
    "change": Phase("an `up` that changes something, without a gateway", 2, 130, gated=False),
    "down": Phase("`down`, without a gateway", 3, 70, gated=False),
    "logs": Phase("`logs -f`", 1, 0, gated=False),
    "launch": Phase("a first `up`", 10, 160),
    "roll": Phase("a rolling change", 24, 190),
    "resize": Phase("adding or removing instances", 5, 160),
    "bad": Phase("a bad change, and putting it back", 9, 190),
    "rollback": Phase("`rollback`", 13, 170),
    "watch": Phase("`watch`, while it mends", 22, 150),
    "stop": Phase("`down`", 8, 70),
}


@dataclass
class Result:
    seed: int
    number: int
    phase: str
    fault: str
    docker: bool
    notes: list[str] = field(default_factory=list)
    landed: bool = False  # the command was running, and there was something to strike
    exit: int | None = None
    packets: int = 0  # that the command sent
    then: str = ""  # the next command
    noticed: float | None = None  # seconds from a host's silence to the command's exit 4
    unknown: float | None = None  # seconds that `status` took to call a silent host unknown
    lock_wait: float = 0
    lines: int = 0
    requests: int = 0  # that had to succeed, because only the controller was struck
    seconds: float = 0
    error: str = ""


def faults_of(phase):
    if phase == "logs":
        return LOG_FAULTS
    return [name for name, fault in FAULTS.items() if PHASES[phase].gated or not fault.needs_gateway]


def draw(seed, number, phase=None, fault=None):
    """A round that is yet to be played."""
    dice = random.Random(f"draw {seed}/{number}")
    phases = [name for name in PHASES if phase in (None, name) and fault in (None, *faults_of(name))]
    (phase,) = dice.choices(phases, [PHASES[name].share for name in phases])
    faults = [name for name in faults_of(phase) if fault in (None, name)]
    (fault,) = dice.choices(faults, [FAULTS[name].share for name in faults])
    return Result(seed, number, phase, fault, docker=not PHASES[phase].gated or dice.random() < BOXED_SHARE)
