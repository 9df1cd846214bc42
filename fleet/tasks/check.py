"""The `check` task: gather facts from the hosts, have fleet.checks judge them, and refuse on any error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet.checks import Finding, check_offline, merged
from fleet.checks.finding import override_advice
from fleet.checks.hosts import check_hosts
from fleet.checks.network import peers_of
from fleet.checks.npu_network import is_a3, linked_chips, ping_pairs
from fleet.checks.ports import hccl_ports
from fleet.errors import BadInput, Refused, suggest
from fleet.events import Event
from fleet.facts import HostFacts
from fleet.plan.hardware import HARDWARE
from fleet.playbook.task import Call, Result, Task
from fleet.tasks import probes
from fleet.tasks.rollout import Rollout, rollout_of

STAGES = ("hosts", "environment")


def run(call: Call) -> Result:
    rollout, stage = rollout_of(call), str(call.args.get("stage", "hosts"))
    if stage not in STAGES:
        raise BadInput(f"check: there is no stage '{stage}'", fix=suggest(stage, STAGES))
    found = findings(rollout, [stage], prepared=stage == "environment" and not call.check)
    said = rollout.inspected.setdefault("said", set())
    for finding in found:
        if finding.level == "warning" and (finding.code, finding.message) not in said:
            rollout.emit(Event("warning", "check", str(finding)))
    said.update((finding.code, finding.message) for finding in found)
    if errors := [finding for finding in found if finding.level == "error"]:
        untouched = "" if rollout.touched else "; nothing was stopped or started"
        raise Refused(
            f"the launch would fail, for {len(errors)} reason{'s' * (len(errors) > 1)}{untouched}",
            evidence="\n".join(map(str, errors)),
            fix=override_advice(errors),
        )
    return {"changed": False}


def findings(rollout: Rollout, stages: Sequence[str] = STAGES, prepared: bool = False) -> list[Finding]:
    """`prepared` says that the images and weights are in place, so that what is missing now will stay so."""
    merged([], rollout.skip_checks)
    found: list[Finding] = []
    if "hosts" in stages:
        found += [*check_offline(rollout.plan), *_hosts(rollout)]
    if "environment" in stages:
        found += probes.environments(rollout)
    found += probes.models(rollout, inside="environment" in stages, prepared=prepared)
    return merged(found, rollout.skip_checks)


def _hosts(rollout: Rollout) -> Iterator[Finding]:
    plan, pool, linked = rollout.plan, rollout.pool, linked_chips(rollout.plan)

    def look(host: str) -> HostFacts:
        processes, survey = plan.on(host), rollout.surveys.get(host, {})
        ours = [process for process in survey.get("processes", ()) if process["alive"]]
        ports = {port for process in processes for port in (*process.ports, *hccl_ports(process))}
        seen = pool.link(host).call(
            "inspect_host.look",
            address=processes[0].address,
            vendor=next((HARDWARE[process.hardware].vendor for process in processes if process.devices), ""),
            ports=sorted(ports - HostFacts(ours=ours).our("ports")),
            peers=[*map(list, peers_of(plan, host).items())],
            linked=linked.get(host, []),
            super_pod=host in linked and is_a3(plan, host),
        )
        return HostFacts(**seen, ours=ours, claims=survey.get("claims", ()))

    facts = rollout.inspected["facts"] = pool.all(plan.hosts, look)
    pairs = {} if "npu-ping" in rollout.skip_checks else ping_pairs(plan, facts)
    pings = pool.all(pairs, lambda host: pool.link(host).call("inspect_host.ping", pairs=pairs[host]))
    return check_hosts(plan, {host: replace(seen, pings=pings.get(host, ())) for host, seen in facts.items()})


TASK = Task(run, options=("stage",))
