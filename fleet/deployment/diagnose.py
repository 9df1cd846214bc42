"""The first cause of a deployment's failure."""

from __future__ import annotations

from pathlib import Path

from fleet.deployment.bundle import members_of
from fleet.deployment.logs import logs_missing
from fleet.deployment.session import Session, secrets_of
from fleet.deployment.status import slots_of
from fleet.diagnose import Diagnosis, write_bundle
from fleet.events import Event, Listener
from fleet.lifecycle.causes import find_cause
from fleet.lifecycle.log_sources import source_of
from fleet.records import ProcessSpec


def diagnose(session: Session, emit: Listener, bundle: Path | None) -> Diagnosis:
    sites, record = session.look()
    if sites.errors and not sites.surveys:
        raise logs_missing(sites.errors)
    seen = sorted((s for _, s in slots_of(sites, record) if s and s.spec), key=lambda s: s.state != "failed")
    specs: list[ProcessSpec] = [{**s.spec, "host": s.via} for s in seen]
    if bundle:
        write_bundle(bundle, members_of(sites, record, specs), secrets_of(sites, record))
    by_source = dict(zip(map(source_of, specs), seen, strict=True))
    ended = {source: s.ending for source, s in by_source.items() if s.ending and s.ending["how"] != "stopped"}
    unhealthy = {source: s.why for source, s in by_source.items() if s.state == "failed" and not s.ending}
    diagnosis, lost = find_cause(sites.pool, sites.name, specs, ended, unhealthy)
    unread = {**sites.errors, **lost}
    if unread and diagnosis.cause is None:
        if bundle:
            emit(Event("note", text=f"Wrote {bundle} with the other hosts' logs. Read it over before you share it."))
        raise logs_missing(unread, lead="no failure was found, but ")
    for host, error in unread.items():
        emit(Event("warning", host, f"The logs on {host} are left out: {error.message}", host))
    return diagnosis
