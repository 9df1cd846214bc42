"""The random choices of one round, and the steps that all rounds share."""

import random
import time
from dataclasses import replace

import fleet
from fleet.errors import Refused
from tests.chaos.faults import FAULTS
from tests.chaos.schedule import PHASES
from tests.chaos.services import Gated, Plain

NOTICE_SECONDS = 30


class Turn:
    def __init__(self, world, result):
        self.world, self.result, self.fault = world, result, FAULTS[result.fault]
        self.random = random.Random(f"{result.seed}/{result.number}")
        self.host = world.hosts[0] if self.fault.needs_gateway else self.random.choice(world.hosts)
        user, stubborn = self.random.choice(["root", "root", "carol"]), self.random.random() < 0.1
        self.command = None
        self.missed = self.rebooted = self.rival_refused = False
        self._strangers = []
        self.note(f"{self.host.name} as {user}" + ", ignoring TERM" * stubborn)
        gated = PHASES[result.phase].gated
        self.service = Gated(user, stubborn, boxed=result.docker) if gated else Plain(user, stubborn)
        self.want()

    def want(self, **changes):
        """Changes what the next `up` asks for."""
        self.service = replace(self.service, **changes)
        self.good_inventory = self.service.inventory(self.world)

    def note(self, text):
        self.result.notes.append(text)

    def add_bystander(self, pid, command):
        self.world.bystanders[self.host.name][pid] = command
        self._strangers.append(pid)

    def connected(self):
        return fleet.load(self.good_inventory)

    def patiently(self, verb, *args):
        """A lock outlives a dead link until the host's end misses the heartbeat, and no longer."""
        began = time.monotonic()
        while True:
            try:
                return verb(*args)
            except Refused as refusal:
                self.result.lock_wait = time.monotonic() - began
                if "locked" not in refusal.message or self.result.lock_wait > NOTICE_SECONDS:
                    raise
                time.sleep(1)

    def launch(self):
        with self.connected() as deployment:
            self.patiently(deployment.up)

    def check_down(self):
        self.world.check_down()
        self.host.kill(*self._strangers)
        for pid in self._strangers:
            del self.world.bystanders[self.host.name][pid]
