"""Carry out the switches of a change set: start a proxy, prove it, point the gateway at it, and drain the old one."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from fleet.errors import Failed
from fleet.events import Event, Listener
from fleet.inventory import Gateway
from fleet.lifecycle.changes import ChangeSet, Switch, Wave
from fleet.lifecycle.client import Client
from fleet.lifecycle.endings import how_long_ago
from fleet.lifecycle.heal.naming import blaming_hangs
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.lifecycle.verify import VERIFY_SECONDS, prove_launch
from fleet.records import instance_of
from fleet.remote.gateway.types import Upstream
from fleet.remote.lifecycle import control, routing
from fleet.remote.types import DeploymentRecord, ProcessRef, ProcessSpec
from fleet.text import duration

DRAIN_POLL_SECONDS = 0.1
PROBE_SECONDS = 30


@dataclass(frozen=True)
class Switcher:
    """A part of the Applier, which lends it `start` and `stop`. A switch that is None is nothing to do."""

    hosts: DeploymentHosts
    changes: ChangeSet
    api_key: str
    emit: Listener
    start: Callable[[Wave], None]
    stop: Callable[[Sequence[ObservedProcess]], None]

    def retire_unused(self) -> None:
        """An interrupted change may have left requests on them."""
        state = self.changes.state
        gateways = [one for one in state.processes if one.kind == "gateway" and one.state in ("starting", "ready")]
        for proxy in self.changes.unused_proxies:
            if gateways and proxy is not state.routed_proxy:  # that one would never run out of requests
                self._drain(gateways[0].host, gateways[0].id, proxy.id)
            self.stop([proxy])

    def take_out(self, switch: Switch | None) -> None:
        """Its servers are asked as they were launched, since the model's name or `verify` may be changing."""
        if switch is None:
            return
        self._launch(switch)
        proxy = switch.new
        try:
            self._prove(switch, self.changes.state.record)
        except Failed as error:
            if self._endpoint_answers(switch):
                raise
            # This must not hold up the change that may mend it. Servers that have requests now are no worse off.
            self.emit(Event("warning", text=f"The service fails as it is, so the change goes on: {error.message}"))
            proxy = None if switch.has_newcomers else proxy
        self._point(switch.gateway, proxy)
        self.retire(switch)
        if switch.new and not proxy:
            self._stop_proxy(switch.new)

    def let_in(self, switch: Switch | None) -> None:
        """The old proxy still has to `retire` afterwards."""
        if switch:
            self._launch(switch)
            self._prove(switch, self.changes.record or self.changes.state.record)
            self._point(switch.gateway, switch.new)

    def retire(self, switch: Switch | None) -> None:
        if switch and switch.old:
            gateway = switch.gateway.specs[0]
            self.stop(switch.cut)
            self._drain(gateway["host"], gateway["id"], switch.old.specs[0]["id"])
            self._stop_proxy(switch.old)

    def _launch(self, switch: Switch) -> None:
        self.stop(switch.launch.stop)
        self.start(switch.launch)

    def _prove(self, switch: Switch, record: DeploymentRecord | None) -> None:
        """One request through the new proxy. With newcomers, the whole proof, which tries every instance."""
        if switch.new is None:
            return
        proxy, state = switch.new.specs[0], self.hosts.survey(required=self.changes.state.surveys)
        back_ends = proxy["behind"]["back_ends"]
        _require_ready(state, back_ends)
        if record is None or record["verify"] is None:
            return
        listed = [process for process in record["processes"] if instance_of(process["id"]) in back_ends]
        client = Client(self.hosts.pool, state, _seen_from(proxy, listed, record), self.api_key)
        if switch.has_newcomers:
            prove_launch(client, self.emit)
        else:
            blaming_hangs(client, VERIFY_SECONDS, lambda: client.answer(proxy, VERIFY_SECONDS, tries=3))

    def _endpoint_answers(self, switch: Switch) -> bool:
        state = self.changes.state
        if not (state.routed_proxy and state.record):
            return False
        try:
            Client(self.hosts.pool, state, state.record, self.api_key).answer(switch.gateway.specs[0], PROBE_SECONDS)
        except Failed:
            return False
        return True

    def _point(self, gateway: InstanceSpec, proxy: InstanceSpec | None) -> None:
        upstream, text = None, "The gateway answers 503 for now."
        if proxy:
            spec = proxy.specs[0]
            slot = spec["behind"]["slots"][spec["instance"]]
            upstream = Upstream(name=spec["id"], host=str(slot["host"]), port=int(slot["port"]))
            text = f"Requests now go to {', '.join(spec['behind']['back_ends'])}."
        link = self.hosts.pool.link(gateway.specs[0]["host"])
        link.call(routing.switch, name=self.hosts.name, gateway=gateway.specs[0]["id"], upstream=upstream)
        self.emit(Event("note", text=text))

    def _drain(self, host: str, gateway: str, proxy: str) -> None:
        """Wait until the gateway has no request on this proxy, or the time is up."""
        record = self.changes.record or self.changes.state.record
        seconds = (record and record.get("drain")) or Gateway().drain
        link, deadline, has_said = self.hosts.pool.link(host), time.monotonic() + seconds, False
        while count := link.call(routing.status, name=self.hosts.name, gateway=gateway)["requests"].get(proxy, 0):
            if time.monotonic() > deadline:
                text = f"{count} request(s) did not end within {duration(seconds)} (gateway.drain), and are cut off."
                self.emit(Event("warning", text=text))
                break
            if not has_said:
                self.emit(Event("note", text=f"Waiting for {count} request(s) to end, at most {duration(seconds)}."))
                has_said = True
            time.sleep(DRAIN_POLL_SECONDS)

    def _stop_proxy(self, proxy: InstanceSpec) -> None:
        spec = proxy.specs[0]
        self.hosts.pool.link(spec["host"]).call(control.stop, name=self.hosts.name, process=spec["id"])


def _require_ready(state: DeploymentState, instances: Collection[str]) -> None:
    """One of them may have died while the others loaded."""
    ready = {process.id for process in state.processes if process.state == "ready"}
    for process in state.processes:
        if process.instance in instances and process.needs_stopping and process.id not in ready:
            raise Failed(
                f"{process.id} on {process.host} is not ready",
                evidence=process.why or how_long_ago(process.ending),
                fix="`fleet diagnose` says why, and `fleet up` starts it again.",
            )


def _seen_from(proxy: ProcessSpec, back_ends: list[ProcessRef], record: DeploymentRecord) -> DeploymentRecord:
    """The deployment as if this proxy were its front, with only these servers."""
    return {**record, "front": proxy["id"], "processes": [*back_ends, proxy]}
