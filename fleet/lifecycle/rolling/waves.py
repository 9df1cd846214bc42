"""The waves of a change behind a gateway. Pure.

    take half out ─> restart them ─> switch to them ─> restart the rest ─> let all in

A proxy's list holds either instances that serve now, or only instances that are as wanted. So an old prefiller never
meets a new decoder.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet.lifecycle.changes import Switch, Wave
from fleet.lifecycle.differences import differences
from fleet.lifecycle.rolling.goal import Goal, ids
from fleet.lifecycle.rolling.service import Service
from fleet.lifecycle.rolling.slots import in_slot
from fleet.lifecycle.rolling.split import FirstWave, in_the_way
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import ObservedProcess


class Waves:
    """Writes the waves of one change. It keeps track of where each switch leaves the gateway."""

    def __init__(self, goal: Goal, service: Service, processes: Sequence[ObservedProcess], unchecked: bool) -> None:
        self._goal, self._service, self._processes, self._unchecked = goal, service, processes, unchecked
        self._proxy, self._slot = service.proxy, service.free_slot
        self._listed = set(service.listed if service.is_up else ())  # the instances that take requests
        self._gateway_runs = goal.gateway.id not in goal.changing

    def rolling(self, first: FirstWave, renews_proxy: bool) -> list[Wave]:
        goal, service = self._goal, self._service
        second = [instance for instance in goal.starting(goal.engines) if instance.id not in first.start]
        ahead = [instance for instance in goal.engines if instance not in second]
        stop_later = ((goal.changing & set(service.serving)) | goal.removed) - first.displaced
        stop_first = (goal.changing - stop_later - ids([*goal.late_helpers, goal.gateway])) | first.displaced

        survivors = [service.stored[instance] for instance in service.serving if instance not in stop_first]
        has_to_wait = bool(first.start or ids(ahead) - service.ready)
        stops_a_listed_one = bool(stop_first & set(service.listed))
        take_out = let_in = None
        if (has_to_wait or stops_a_listed_one) and ids(survivors) != self._listed:
            take_out = self._switch(self._old_proxy(), survivors)
        if renews_proxy or ids([*ahead, *goal.left_alone]) != self._listed:
            let_in = self._switch(goal.proxy, [*ahead, *goal.left_alone])
        waves = [replace(self._wave(stop_first, [*goal.helpers, *ahead]), take_out=take_out, let_in=let_in)]

        if second or stop_later:
            let_in = self._switch(goal.proxy, goal.back_ends) if second else None
            waves.append(replace(self._wave(stop_later, second), let_in=let_in))
        return waves + self._late_helpers()

    def all_at_once(self, must_close: bool) -> list[Wave]:
        """The service is down, or has to go down. If some instances can serve while the others load, they do."""
        goal, instances = self._goal, [*self._goal.helpers, *self._goal.engines]
        displaced = {other for one in goal.starting(instances) for other in in_the_way(one, self._processes)}
        stop = goal.changing - (ids(goal.late_helpers) - displaced)
        usable = [instance for instance in goal.back_ends if instance.id in self._service.ready - goal.changing]
        if not must_close and goal.can_serve(usable) and usable != goal.back_ends:
            wave = self._wave(stop - {goal.gateway.id}, instances)
            wave = replace(wave, take_out=self._switch(goal.proxy, usable))
        else:
            wave = replace(self._wave(stop, [*instances, goal.gateway]), take_out=self._close())
            self._gateway_runs = True
        if goal.can_serve(goal.back_ends):
            wave = replace(wave, let_in=self._switch(goal.proxy, goal.back_ends))
        return [wave, *self._late_helpers()]

    def _old_proxy(self) -> InstanceSpec:
        """Old servers get the proxy that they had. If the wanted one is the same, no stored script is needed."""
        old, wanted = self._service.proxy, self._goal.proxy
        assert old
        return old if any(differences(old.specs[0], wanted.specs[0])) else wanted

    def _late_helpers(self) -> list[Wave]:
        helpers = self._goal.late_helpers
        return [self._wave(ids(self._goal.starting(helpers)), helpers)] if helpers else []

    def _wave(self, stop: Collection[str], instances: Sequence[InstanceSpec]) -> Wave:
        ranks = [process for process in self._processes if process.needs_stopping and process.instance in stop]
        return Wave(ranks, instances, frozenset(ids(self._goal.starting(instances))), self._unchecked)

    def _switch(self, template: InstanceSpec, back_ends: Sequence[InstanceSpec]) -> Switch:
        gateway, proxy = self._goal.gateway, in_slot(template, self._slot, back_ends)
        launch = Wave((), [gateway, proxy], frozenset([proxy.id]))
        if not self._gateway_runs:
            launch = replace(self._wave([gateway.id], launch.instances), start=frozenset([gateway.id, proxy.id]))
        has_newcomers = not ids(back_ends) <= self._listed
        switch = Switch(gateway, self._proxy, proxy, launch, has_newcomers, self._failed())
        self._proxy, self._slot, self._listed, self._gateway_runs = proxy, 1 - self._slot, ids(back_ends), True
        return switch

    def _close(self) -> Switch | None:
        if self._proxy is None:
            return None
        gateway = self._service.stored[self._goal.gateway.id]  # the wanted one may be on another host
        switch = Switch(gateway, self._proxy, None, Wave(), cut=self._failed())
        self._proxy, self._listed = None, set()
        return switch

    def _failed(self) -> list[ObservedProcess]:
        """For the first switch: what still runs of the failed instances that hold requests."""
        if self._proxy is None or self._proxy is not self._service.proxy:
            return []
        in_use = (set(self._service.listed) & self._goal.changing) | {self._proxy.id}
        failed = {process.instance for process in self._processes if process.state == "failed"}
        return [process for process in self._processes if process.alive and process.instance in in_use & failed]
