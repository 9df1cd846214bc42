"""fleet diagnose: the first cause of a deployment's failure."""

from __future__ import annotations

from pathlib import Path

from fleet.deployment.bundle import members_of
from fleet.deployment.logs import logs_missing
from fleet.deployment.session import Launched, api_key
from fleet.deployment.status import listed
from fleet.diagnose import Cause, Diagnosis, write_bundle
from fleet.events import Event, Listener
from fleet.lifecycle.causes import find_cause
from fleet.lifecycle.client import Client
from fleet.lifecycle.heal.naming import advice_for, hangs_now
from fleet.lifecycle.log_sources import source_of
from fleet.remote.types import Ending, ProcessSpec


def diagnose(launched: Launched, bundle: Path | None, emit: Listener) -> Diagnosis:
    state = launched.state
    if state.errors and not state.surveys:
        raise logs_missing(state.errors)
    specs: list[ProcessSpec] = []
    ended: dict[str, Ending] = {}
    unhealthy: dict[str, str] = {}
    reported = [process for _, process in listed(launched) if process]
    for process in sorted(reported, key=lambda process: process.state != "failed"):
        if process.spec is None:
            continue
        spec: ProcessSpec = {**process.spec, "host": process.host}
        specs.append(spec)
        if process.ending and process.ending["how"] != "stopped":
            ended[source_of(spec)] = process.ending
        elif process.state == "failed" and not process.ending:
            unhealthy[source_of(spec)] = process.why
    if bundle:
        write_bundle(bundle, members_of(launched, specs), launched.secrets)
    diagnosis, lost = find_cause(launched.pool, state.name, specs, ended, unhealthy)
    diagnosis = _with_hangs(diagnosis, launched, emit)
    unread = {**state.errors, **lost}
    if unread and diagnosis.cause is None:
        if bundle:
            emit(Event("note", text=f"Wrote {bundle} with the other hosts' logs. Read it over before you share it."))
        raise logs_missing(unread, lead="no failure was found, but ")
    for host, error in unread.items():
        emit(Event("warning", host, f"The logs on {host} are left out: {error.message}", host))
    return diagnosis


def _with_hangs(diagnosis: Diagnosis, launched: Launched, emit: Listener) -> Diagnosis:
    """A hang leaves nothing in a log. One that is certain comes first, and any other is only a warning."""
    key = api_key(launched.record["api_key_env"], needed=False)
    causes = []
    for hang in hangs_now(Client(launched.pool, launched.state, launched.record, key)):
        if hang.certain:
            line = f"It hangs: {hang.why}"
            causes.append(Cause(line, "engine-hung", advice_for(hang), source_of(hang.spec), hang.os_process))
        else:
            advice = "" if hang.kind == "failing" else advice_for(hang)
            emit(Event("warning", hang.instance, f"{hang}. {advice}".strip(), hang.spec["host"]))
    causes += [*filter(None, [diagnosis.cause]), *diagnosis.fallout]
    return Diagnosis(causes[0], tuple(causes[1:])) if causes else diagnosis
