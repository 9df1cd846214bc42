"""The `check` task: gather facts from the hosts, have fleet.checks judge them, and refuse on any error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet.checks import Finding, check_offline, merged
from fleet.checks.hosts import check_hosts
from fleet.checks.network import peers_of
from fleet.checks.npu_network import is_a3, linked_chips, ping_pairs
from fleet.checks.ports import hccl_ports
from fleet.facts import HostFacts
from fleet.plan.hardware import HARDWARE
from fleet.prepare.check_environment import Inspection, environments, models
from fleet.prepare.preparation import Preparation

STAGES = ("hosts", "environment")


def findings(
    preparation: Preparation, inspection: Inspection, stages: Sequence[str] = STAGES, prepared: bool = False
) -> list[Finding]:
    """`prepared` says that the images and weights are in place, so that what is missing now will stay so."""
    merged([], inspection.skip)
    found: list[Finding] = []
    if "hosts" in stages:
        found += [*check_offline(preparation.plan), *_hosts(preparation, inspection)]
    if "environment" in stages:
        found += environments(preparation, inspection)
    found += models(preparation, inspection, inside="environment" in stages, prepared=prepared)
    return merged(found, inspection.skip)


def _hosts(preparation: Preparation, inspection: Inspection) -> Iterator[Finding]:
    plan, pool, linked = preparation.plan, preparation.pool, linked_chips(preparation.plan)

    def look(host: str) -> HostFacts:
        processes, survey = plan.on(host), inspection.surveys.get(host, {})
        ours = [process for process in survey.get("processes", ()) if process["alive"]]
        ports = {port for process in processes for port in (*process.ports, *hccl_ports(process))}
        seen = pool.link(host).call(
            "checks.inspect_host.look",
            address=processes[0].address,
            vendor=next((HARDWARE[process.hardware].vendor for process in processes if process.devices), ""),
            ports=sorted(ports - HostFacts(ours=ours).our("ports")),
            peers=[*map(list, peers_of(plan, host).items())],
            linked=linked.get(host, []),
            super_pod=host in linked and is_a3(plan, host),
        )
        return HostFacts(**seen, ours=ours, claims=survey.get("claims", ()))

    facts = inspection.facts = pool.all(plan.hosts, look)
    pairs = {} if "npu-ping" in inspection.skip else ping_pairs(plan, facts)
    pings = pool.all(pairs, lambda host: pool.link(host).call("checks.inspect_host.ping", pairs=pairs[host]))
    return check_hosts(plan, {host: replace(seen, pings=pings.get(host, ())) for host, seen in facts.items()})
