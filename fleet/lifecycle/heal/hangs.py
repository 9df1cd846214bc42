"""Tell a process that hangs from one that is only busy, and name it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fleet.errors import FleetError
from fleet.lifecycle.client import Client
from fleet.lifecycle.heal.probes import Pulse, take_pulses
from fleet.lifecycle.state import DeploymentState
from fleet.records import instance_of
from fleet.remote.types import ProcessSpec
from fleet.remote.watch import vitals as remote_vitals
from fleet.remote.watch.types import OsProcess, Silence, Vitals
from fleet.ssh import Pool
from fleet.text import duration, plain

HUNG_SECONDS = 300  # a long prefill moves no counter either
UNOBSERVED_SECONDS = 60  # between two probes, a process may have answered others
FROZEN_SECONDS = 5  # a profiler stops a process for a moment

AllVitals = Mapping[tuple[str, str], Vitals]  # by connection name and process


@dataclass(frozen=True)
class Hang:
    """frozen and hung are certain. A suspect has not been silent for long, and fleet cannot judge an unclear one."""

    spec: ProcessSpec
    kind: Literal["frozen", "hung", "suspect", "unclear", "failing"]
    why: str
    os_process: str = ""

    @property
    def certain(self) -> bool:
        return self.kind in ("frozen", "hung")

    @property
    def instance(self) -> str:
        return instance_of(self.spec["id"])

    def __str__(self) -> str:
        if self.kind == "failing":
            return f"{self.instance} on {self.spec['host']} fails: {self.why}"
        return f"{self.instance} on {self.spec['host']} {'hangs' if self.certain else 'may hang'}: {self.why}"


def read_vitals(pool: Pool, state: DeploymentState) -> AllVitals:
    found = pool.each(state.surveys, lambda host: pool.link(host).call(remote_vitals.read, name=state.name))
    answers = {host: answer for host, answer in found.items() if not isinstance(answer, FleetError)}
    return {(host, process): vitals for host, answer in answers.items() for process, vitals in answer.items()}


def find_hangs(
    client: Client, vitals: AllVitals, timeout: float, earlier: Mapping[str, Silence], now: float
) -> tuple[list[Hang], dict[str, Silence]]:
    """Also returns the silences to give it as `earlier` next time."""
    specs = client.ready_specs()
    frozen = find_frozen(client, vitals)
    known = {hang.instance for hang in frozen}
    pulses = take_pulses(client, [spec for spec in specs if instance_of(spec["id"]) not in known], timeout)
    hangs, silences = [], {}
    for pulse in pulses:
        if pulse.verdict == "failing":
            hangs.append(Hang(pulse.server.spec, "failing", "it answers a request for one token with a server error"))
        if pulse.verdict not in ("silent", "unclear"):
            continue
        spec = pulse.server.spec
        process = client.state.process(spec)
        ranks = [_of(client, vitals, rank) for rank in specs if instance_of(rank["id"]) == instance_of(spec["id"])]
        if traced := [each for rank in ranks if rank for each in rank["traced"]]:
            hangs.append(Hang(spec, "unclear", f"it does not answer, and a debugger holds {_named(traced)}"))
        elif pulse.verdict == "unclear":
            hangs.append(Hang(spec, "unclear", "it does not answer, and has no counters that show whether it is busy"))
        elif process:
            key = f"{process.id}/{process.attempt}/{pulse.server.dp_rank or 0}"
            silences[key] = continued(earlier.get(key), pulse.counters, now, timeout)
            own = _of(client, vitals, spec)
            hangs.append(_silent(pulse, now - silences[key]["since"], timeout, own["cores"] if own else []))
    return frozen + hangs, silences


def continued(earlier: Silence | None, counters: dict[str, float], now: float, timeout: float) -> Silence:
    """A silence begins again if the counters have moved. Only counters can show what happened while nobody looked."""
    if earlier is None or (counters and earlier["counters"] and counters != earlier["counters"]):
        return {"since": now, "last": now + timeout, "counters": counters}
    gap = now - earlier["last"]
    unobserved = gap if gap > UNOBSERVED_SECONDS and not (counters and earlier["counters"]) else 0
    return {"since": earlier["since"] + unobserved, "last": now + timeout, "counters": counters or earlier["counters"]}


def _silent(pulse: Pulse, before: float, timeout: float, cores: list[OsProcess]) -> Hang:
    """`before` is how long it had been silent when this probe began."""
    rank = "" if pulse.server.dp_rank is None else f"DP rank {pulse.server.dp_rank}"
    core = cores[0] if len(cores) == 1 and pulse.of_engine and not rank else None
    who = _named([core]) if core else rank or "it"
    still = ", and its token counters stand still" if pulse.counters else ""
    why = f"{who} has not answered for {duration(before + timeout)}{still}"
    is_hung = before > 0 and before + timeout >= HUNG_SECONDS
    return Hang(pulse.server.spec, "hung" if is_hung else "suspect", why, core["name"] if core else "")


def find_frozen(client: Client, vitals: AllVitals) -> list[Hang]:
    """Processes that a signal has stopped, that do not run for some seconds, and whose instance does not answer."""
    specs = client.ready_specs()
    first = {spec["id"]: own["stopped"] for spec in specs if (own := _of(client, vitals, spec)) and own["stopped"]}
    if not first:
        return []
    began, instances = time.monotonic(), set(map(instance_of, first))
    pulses = take_pulses(client, [spec for spec in specs if instance_of(spec["id"]) in instances], FROZEN_SECONDS)
    time.sleep(max(0, began + FROZEN_SECONDS - time.monotonic()))
    later, hangs = read_vitals(client.pool, client.state), []
    for spec in specs:
        own = _of(client, later, spec)
        still = [each for each in first.get(spec["id"], []) if own and each in own["stopped"]]
        verdicts = {p.verdict for p in pulses if instance_of(p.server.spec["id"]) == instance_of(spec["id"])}
        if still and verdicts - {"unknown"} != {"alive"}:
            hangs.append(Hang(spec, "frozen", f"a signal has stopped {_named(still)}", plain(still[-1]["name"])))
    return hangs


def _of(client: Client, vitals: AllVitals, spec: ProcessSpec) -> Vitals | None:
    process = client.state.process(spec)
    return vitals.get((process.host, process.id)) if process else None


def _named(processes: list[OsProcess]) -> str:
    names = [f"{plain(process['name'])} (pid {process['pid']})" for process in processes]
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
