"""Which instances change in the first wave, while the others serve. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.lifecycle.rolling.goal import Goal, ids
from fleet.lifecycle.rolling.service import Service
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import ObservedProcess
from fleet.remote.types import ProcessSpec


@dataclass(frozen=True)
class FirstWave:
    start: set[str]
    displaced: set[str]  # the running instances that must stop for that


def in_the_way(instance: InstanceSpec, processes: Sequence[ObservedProcess]) -> set[str]:
    """The running instances that have its name, or any of its chips or ports."""
    return {
        process.instance
        for process in processes
        if process.alive and (process.instance == instance.id or any(_clash(process, spec) for spec in instance.specs))
    }


def _clash(process: ObservedProcess, spec: ProcessSpec) -> bool:
    shared = set(process.devices) & set(spec["devices"]) or set(process.ports) & set(spec["ports"])
    return process.host == spec["host"] and bool(shared)


def first_wave(goal: Goal, service: Service, processes: Sequence[ObservedProcess]) -> FirstWave | None:
    """None if the new instances cannot take over before the last old one of some kind has to stop.

    Half of each kind goes on serving if that is possible, and otherwise one instance.
    """
    serving = Counter(service.listed[instance] for instance in service.serving)
    halves = {kind: (count + 1) // 2 for kind, count in serving.items()}
    unchanged = [instance for instance in goal.back_ends if instance.id not in goal.changing]
    idle_first = sorted(goal.starting(goal.engines), key=lambda instance: instance.id in service.serving)
    for least in (halves, dict.fromkeys(serving, 1)):
        chosen = []
        displaced = {other for helper in goal.starting(goal.helpers) for other in in_the_way(helper, processes)}
        for instance in idle_first:
            with_it = displaced | in_the_way(instance, processes)
            staying = Counter(service.listed[one] for one in service.serving if one not in with_it)
            if all(staying[kind] >= count for kind, count in least.items()):
                chosen.append(instance)
                displaced = with_it
        # During the second wave, the first serves with only the unchanged ones beside it.
        if goal.can_serve([*unchanged, *chosen]) and service.can_do_without(displaced):
            return FirstWave(ids(chosen), displaced)
    return None
