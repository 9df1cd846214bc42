"""The steps around a restart by the watcher, which runs none of `up`'s checks and preparations."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from fleet.errors import FleetError, Refused
from fleet.events import Event, Listener
from fleet.inventory import Inventory
from fleet.lifecycle.causes import find_cause
from fleet.lifecycle.changes import ChangeSet, Wave
from fleet.lifecycle.chips import held_by_others
from fleet.lifecycle.conflicts import require_free_after_crash, require_unclaimed
from fleet.lifecycle.heal.hangs import AllVitals
from fleet.lifecycle.log_sources import source_of
from fleet.lifecycle.revisions.images import in_their_images
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.plan.hardware import HARDWARE
from fleet.plan.script import SCRIPT_REFUSED
from fleet.prepare.tune import Tuning, knobs_of, tune_host
from fleet.remote.types import ProcessSpec
from fleet.remote.watch import evidence
from fleet.ssh import Pool


def require_room(pool: Pool, state: DeploymentState, instance: InstanceSpec, vitals: AllVitals) -> None:
    """A colleague may have taken the chips or the ports of a process since it died, or removed its image."""
    in_their_images(pool, [instance])
    alone = ChangeSet(state, [], [Wave(instances=[instance], start=frozenset([instance.id]))])
    require_unclaimed(alone)
    require_free_after_crash(alone, held_by_others(pool, state, instance.specs))
    ours = {(process.host, port) for process in state.processes if process.alive for port in process.ports}
    for spec in instance.specs:
        own = vitals.get((spec["host"], spec["id"]))
        if not own:
            continue
        for port in own["ports_in_use"]:
            if (spec["host"], port) not in ours:
                raise Refused(f"port {port} on {spec['host']} is held by a process that fleet did not start")


def in_images(pool: Pool, wanted: Sequence[InstanceSpec], leave: Collection[str]) -> list[InstanceSpec]:
    """An image's name may have moved since the launch. An instance whose image is gone still runs, or is left."""
    by_id = {instance.id: instance for instance in wanted if instance.id not in leave}
    found = pool.each(by_id, lambda instance: in_their_images(pool, [by_id[instance]])[0])
    placed = {instance: answer for instance, answer in found.items() if not isinstance(answer, FleetError)}
    return [placed.get(instance.id, instance) for instance in wanted]


def save_evidence(pool: Pool, name: str, processes: Sequence[ObservedProcess], why: str) -> str:
    """Says where it is. A host that cannot save it does not hold up the repair."""
    by_id = {process.id: process for process in processes}

    def save(process: str) -> str:
        host, spec = by_id[process].host, by_id[process].spec
        smi = HARDWARE[spec["hardware"]].smi if spec else None
        query, folders = (smi.queries[0], list(smi.folders)) if smi else ([], [])
        return f"{host}:{pool.link(host).call(evidence.save, name, process, why, query, folders)}"

    results = pool.each(by_id, save).values()
    if folders := [result for result in results if isinstance(result, str)]:
        return f"Evidence: {', '.join(folders)}"
    return next((f"No evidence was saved: {error.message}" for error in results if isinstance(error, FleetError)), "")


def tune_again(pool: Pool, name: str, inventory: Inventory, hosts: Iterable[str], emit: Listener) -> None:
    """A host that has rebooted has lost its kernel settings. To serve without them is better than not to serve."""
    wanted = knobs_of(inventory)
    tuning = Tuning(pool, name, emit, dry_run=False)
    for host, result in pool.each(hosts if wanted else [], lambda host: tune_host(tuning, host, wanted)).items():
        if isinstance(result, FleetError):
            emit(Event("warning", "tuning", f"{host} is not tuned: {result.message}", host))
        elif result:
            emit(Event("note", "tuning", f"{host}: {'; '.join(result)}", host))


def will_fail_again(pool: Pool, name: str, ranks: Sequence[ObservedProcess]) -> bool:
    """Whether an instance that has just failed to start did so for a cause that is certain to recur."""
    specs: list[ProcessSpec] = []
    ended = {}
    for rank in ranks:
        if rank.spec:
            specs.append({**rank.spec, "host": rank.host})
            if rank.ending and rank.ending["how"] != "stopped":
                ended[source_of(specs[-1])] = rank.ending
    # A file that the script misses was there before. After a reboot, its share may not be mounted yet.
    if not ended or any(ending["status"] == SCRIPT_REFUSED for ending in ended.values()):
        return False
    cause = find_cause(pool, name, specs, ended)[0].cause
    return cause is not None and cause.transient is False
