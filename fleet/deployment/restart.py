"""fleet restart: a role's instances in turn, with the settings as launched."""

from __future__ import annotations

from dataclasses import replace

from fleet.deployment.curl import curl_command
from fleet.deployment.results import Up
from fleet.deployment.session import Session, api_key, require_record
from fleet.errors import BadInput, raise_worst, suggest
from fleet.events import Event, Listener
from fleet.lifecycle.apply import Applier
from fleet.lifecycle.changes import ChangeSet
from fleet.lifecycle.client import Client
from fleet.lifecycle.conflicts import require_free_after_crash
from fleet.lifecycle.decide import decide_restart, decide_stored
from fleet.lifecycle.options import Options
from fleet.lifecycle.replan import as_launched, stored_instances, with_new_defaults
from fleet.lifecycle.revisions import current_instances
from fleet.lifecycle.revisions.images import in_their_images
from fleet.lifecycle.specs import InstanceSpec, has_another_key
from fleet.lifecycle.state import DeploymentState
from fleet.lifecycle.verify import prove_launch, wants_proof
from fleet.records import has_gateway, instance_of, select
from fleet.remote.types import DeploymentRecord, ProcessRef
from fleet.ssh import Pool


def restart(session: Session, target: str, options: Options, emit: Listener) -> Up:
    hosts = session.hosts_as_launched()
    with session.changing(hosts):
        state = hosts.survey(lock_for=options.owner)
        record = require_record(hosts, state)
        state.require_owner(options.owner, options.take_over)

        chosen = as_launched(hosts.pool, state, record, _chosen(record, target))
        options = replace(options, api_key=api_key(record["api_key_env"]))
        if has_another_key(chosen, options.api_key, state.name):  # the other roles would be locked out
            fix = "`fleet up` changes it everywhere."
            raise BadInput("the API key is not the one that it was launched with", fix=fix)

        applier = Applier(hosts, _decide(hosts.pool, state, record, chosen, options, emit), options, emit)
        require_free_after_crash(applier.changes, applier.shared_chips)
        applied = applier.apply()

        if wants_proof(record):
            client = Client(hosts.pool, hosts.survey(required=state.surveys), record, options.api_key)
            emit(Event("note", text=f"The proof: {prove_launch(client, emit)}."))
    return Up(record["endpoint"], len(applied.touched), record["model"], curl_command(record))


def _decide(
    pool: Pool,
    state: DeploymentState,
    record: DeploymentRecord,
    chosen: list[InstanceSpec],
    options: Options,
    emit: Listener,
) -> ChangeSet:
    def renewed(instances: list[InstanceSpec]) -> list[InstanceSpec]:
        return in_their_images(pool, with_new_defaults(pool, record, instances, options.api_key, emit))

    if not has_gateway(record):
        return decide_restart(renewed(chosen), state)
    raise_worst(state.errors.values())  # a silent host's instances would look dead, though they may be serving
    # The latest attempts may be of two revisions, if a change was interrupted. So the revision says what to start.
    wanted = renewed(current_instances(pool, state))
    stored, restart = stored_instances(pool, state), {instance.id for instance in chosen}
    others = {instance.id for instance in [*wanted, *stored] if instance.kind not in ("proxy", "gateway")} - restart
    return decide_stored(wanted, stored, state, restart=restart, leave=others)


def _chosen(record: DeploymentRecord, target: str) -> list[ProcessRef]:
    chosen = select(record["processes"], target)
    if not chosen:
        roles = [process["role"] for process in record["processes"]]
        raise BadInput(f"{record['name']} has no role '{target}'", fix=suggest(target, roles))
    if target == chosen[0]["id"]:
        raise BadInput(
            f"{target} is one rank, and ranks restart together", fix=f"Name its instance: {instance_of(target)}"
        )
    return chosen
