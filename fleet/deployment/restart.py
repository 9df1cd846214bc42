"""fleet restart: a role's instances, one at a time, with the settings as launched."""

from __future__ import annotations

from dataclasses import replace

from fleet.deployment.curl import curl_command
from fleet.deployment.results import Up
from fleet.deployment.session import Session, api_key, require_record
from fleet.errors import BadInput, suggest
from fleet.events import Event, Listener
from fleet.lifecycle.apply import Applier
from fleet.lifecycle.client import Client
from fleet.lifecycle.conflicts import require_free_after_crash
from fleet.lifecycle.decide import decide_restart
from fleet.lifecycle.options import Options
from fleet.lifecycle.replan import as_launched, with_new_defaults
from fleet.lifecycle.specs import InstanceSpec, digest
from fleet.lifecycle.verify import prove_launch, wants_proof
from fleet.records import instance_of, select
from fleet.remote.types import DeploymentRecord, ProcessRef


def restart(session: Session, target: str, options: Options, emit: Listener) -> Up:
    hosts = session.hosts_as_launched()
    with session.changing(hosts):
        state = hosts.survey(lock_for=options.owner)
        record = require_record(hosts, state)
        state.require_owner(options.owner, options.take_over)

        launched = as_launched(hosts.pool, state, record, _chosen(record, target))
        options = replace(options, api_key=api_key(record["api_key_env"]))
        _require_same_key(launched, digest(options.api_key, state.name))
        instances = with_new_defaults(hosts.pool, record, launched, options.api_key, emit)

        applier = Applier(hosts, decide_restart(instances, state), options, emit)
        require_free_after_crash(applier.changes, applier.shared_chips)
        applied = applier.apply()

        if wants_proof(record):
            client = Client(hosts.pool, hosts.survey(required=state.surveys), record, options.api_key)
            emit(Event("note", text=f"The proof: {prove_launch(client, emit)}."))
    return Up(record["endpoint"], len(applied.touched), record["model"], curl_command(record))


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


def _require_same_key(instances: list[InstanceSpec], key_digest: str) -> None:
    """The other roles keep the old key, so a new one would lock them out."""
    if {spec["settings"]["api key"] for instance in instances for spec in instance.specs} - {"", key_digest}:
        raise BadInput("the API key is not the one that it was launched with", fix="`fleet up` changes it everywhere.")
