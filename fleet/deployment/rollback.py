"""fleet rollback: launch a stored revision again. It reads nothing on the controller but the way to the hosts."""

from __future__ import annotations

import time
from dataclasses import replace

from fleet.deployment.curl import curl_command
from fleet.deployment.results import Up
from fleet.deployment.session import Session, api_key, require_record
from fleet.errors import BadInput, Failed
from fleet.events import Event, Listener
from fleet.lifecycle.apply import Applier
from fleet.lifecycle.client import Client
from fleet.lifecycle.compare import outdated
from fleet.lifecycle.conflicts import require_unclaimed
from fleet.lifecycle.decide import decide_stored
from fleet.lifecycle.hosts import DeploymentHosts, entries_of
from fleet.lifecycle.options import Options
from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.revisions.choice import ways_back
from fleet.lifecycle.revisions.history import Draft, History
from fleet.lifecycle.revisions.images import in_their_images, with_moved_images
from fleet.lifecycle.revisions.launch import Launch, changes_between, launch_of
from fleet.lifecycle.revisions.needs import require_free, require_in_place
from fleet.lifecycle.revisions.running import note_outcome
from fleet.lifecycle.specs import has_another_key
from fleet.lifecycle.state import DeploymentState
from fleet.lifecycle.verify import first_not_ready, prove_launch, wants_proof
from fleet.prepare.tune import Tuning, tune_host
from fleet.remote.types import DeploymentRecord
from fleet.text import ranges


def rollback(session: Session, number: int | None, options: Options, emit: Listener) -> Up:
    hosts = session.hosts_as_launched()
    with session.changing(hosts):
        history = _observe(hosts, options)
        number = _default_target(history) if number is None else number
        if _add_missing_hosts(session, hosts, history, number, options):
            history = _observe(hosts, options)
        state, target = history.state, _reachable_target(history, number, emit)

        options = replace(options, api_key=api_key(target.record["api_key_env"]))
        _require_same_key(target, number, options.api_key)
        target = launch_of(target.record, in_their_images(hosts.pool, target.instances), state.hosts)

        draft = history.draft(target, options.owner, time.time(), history.summaries[number]["restores"] or number)
        record = _record_of(draft, state, options.owner, session.path)
        stored = with_moved_images(hosts.pool, stored_instances(hosts.pool, state), target.instances)
        changes = decide_stored(target.instances, stored, state, record=record)
        applier = Applier(hosts, changes, options, emit)
        require_unclaimed(changes)
        require_free(hosts.pool, changes, applier.shared_chips)
        require_in_place(history, number, target, changes)

        emit(Event("note", text=_announcement(draft, number, history)))
        history.store(draft)
        applier.write_record()
        tuned = _tune(hosts, state, target, emit)
        applied = applier.apply()

        _prove(hosts, record, target, options, emit)
    return Up(record["endpoint"], len(applied.touched) + tuned, record["model"], curl_command(record))


def _observe(hosts: DeploymentHosts, options: Options) -> History:
    state = hosts.survey(lock_for=options.owner)
    require_record(hosts, state)
    if not state.surveys:
        raise next(iter(state.errors.values()))
    state.require_owner(options.owner, options.take_over)
    return History(hosts.pool, state)


def _default_target(history: History) -> int:
    state, current, number = history.state, history.current, history.current_number
    assert state.record and number
    if current:
        summary, is_down = history.summaries[number], state.record["down"]
        worked = summary["outcome"] != "launched" and not summary.get("trial")
        if summary["restores"] and not worked and not is_down:
            return number  # a rollback that did not finish
        if worked and outdated(current.instances, state):
            return number  # a failed change that was only partly put back
        if worked and is_down:
            return number  # nothing runs, so the way back is to what ran last
    for candidate in ways_back(history.summaries, number, needs_proof=wants_proof(state.record)):
        launch = history.launch(candidate)
        if launch and changes_between(current, launch):
            return candidate
    raise Failed(
        f"{state.name} has no earlier revision that worked and differs from revision {number}",
        fix="`fleet history` lists the revisions, and `fleet rollback N` launches any of them.",
    )


def _target(history: History, number: int) -> Launch:
    launch = history.launch(number) if number in history.summaries else None
    if launch is None:
        kept = ranges(list(history.summaries)) or "none"
        raise BadInput(
            f"{history.state.name} has no revision {number}", fix=f"Its hosts keep: {kept}. See `fleet history`."
        )
    return launch


def _add_missing_hosts(
    session: Session, hosts: DeploymentHosts, history: History, number: int, options: Options
) -> bool:
    """The revision's hosts that have left the deployment since. Returns whether there are any."""
    named = entries_of(session.loaded, session.loaded.hosts).values() if session.loaded else ()
    by_address = {entry["address"]: entry for entry in named}
    missing = {host: old for host, old in _target(history, number).record["hosts"].items() if host not in hosts.entries}
    for host, old in missing.items():
        is_ours = history.summaries[number]["owner"] == options.owner
        hosts.add(host, by_address.get(old["address"]) or hosts.with_our_login(old, may_be_ours=is_ours))
    return bool(missing)


def _reachable_target(history: History, number: int, emit: Listener) -> Launch:
    target = _target(history, number)
    for host, error in history.state.errors.items():
        if host in target.record["hosts"]:
            raise error
        emit(Event("warning", host, f"{host} is not in revision {number}, but may still run its part: {error.message}"))
    assert history.state.record
    return target.with_alerts_of(history.state.record)


def _require_same_key(target: Launch, number: int, key: str) -> None:
    if has_another_key(target.instances, key, target.record["name"]):
        raise BadInput(
            f"the API key is not the one that revision {number} was launched with",
            fix=f"Set {target.record['api_key_env']} to that key. Only `fleet up` changes it.",
        )


def _record_of(draft: Draft, state: DeploymentState, owner: str, path: str | None) -> DeploymentRecord:
    """With the caller's own logins. A host that leaves stays on record until it is known to run nothing."""
    assert state.record
    busy = (process.host for process in state.processes if process.needs_stopping)
    in_use = {*draft.launch.record["hosts"], *state.errors, *busy}
    return {
        **draft.launch.record,
        "owner": owner,
        "serial": state.record["serial"] + 1,
        "time": time.time(),
        "path": (state.local_record["path"] if state.local_record else None) or path,
        "hosts": {host: entry for host, entry in state.hosts.items() if host in in_use},
        "revision": draft.summary["number"],
    }


def _announcement(draft: Draft, number: int, history: History) -> str:
    new = draft.summary["number"]
    if new == history.current_number and draft.summary["restores"] and draft.summary["outcome"] == "launched":
        return f"The rollback to revision {draft.summary['restores']} did not finish. It goes on as revision {new}."
    if new == history.current_number:
        same = "is on record already" if new == number else f"is the same as revision {new}, which is on record"
        return f"Revision {number} {same}. Only what runs otherwise, or not at all, is started."
    lines = [f"Going back to revision {number}. This is stored as revision {new}."]
    for change in draft.summary["changes"]:
        lines += [f"  {change['action']} {change['subject']}", *(f"    {reason}" for reason in change["reasons"])]
    return "\n".join(lines)


def _tune(hosts: DeploymentHosts, state: DeploymentState, target: Launch, emit: Listener) -> int:
    """The kernel settings follow the revision, and hosts that leave get their own back. Returns 1 if any changed."""
    tuning, staying = Tuning(hosts.pool, hosts.name, emit, dry_run=False), target.record["hosts"]
    wanted = {**{host: {} for host in state.hosts_other_than(staying)}, **dict.fromkeys(staying, target.tuning)}
    done = hosts.pool.all(wanted, lambda host: tune_host(tuning, host, wanted[host]))
    for host, steps in done.items():
        if steps:
            emit(Event("note", text=f"{host}: {'; '.join(steps)}"))
    return int(any(done.values()))


def _prove(hosts: DeploymentHosts, record: DeploymentRecord, target: Launch, options: Options, emit: Listener) -> None:
    state = hosts.survey(required=target.record["hosts"])
    record = state.record or record
    if not_ready := first_not_ready(state, record):
        raise not_ready
    if wants_proof(record):
        emit(
            Event("note", text=f"The proof: {prove_launch(Client(hosts.pool, state, record, options.api_key), emit)}.")
        )
    note_outcome(hosts.pool, state, "verified" if wants_proof(record) else "ready", emit)
