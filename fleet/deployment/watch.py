"""fleet watch: round after round, mend what has died or hangs, from what the hosts have stored.

take turns   with other watchers, and skip the round while a person's command runs
examine      survey the hosts, and probe the engines                 heal/examination.py
triage       what to restart now, and what to leave                  heal/triage.py
mend         lock, save the evidence, decide, apply and prove        heal/rounds.py
announce     what is new, and what is over                           heal/alerts.py
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace

from fleet.deployment.session import Session, api_key, require_record
from fleet.errors import BadInput, FleetError, NothingUp, Refused
from fleet.events import Event, Listener
from fleet.inventory import Inventory, parse_inventory
from fleet.lifecycle.heal.alerts import Announcer
from fleet.lifecycle.heal.memory import Busy, MemoryStore, recent_commands, taking_turns
from fleet.lifecycle.heal.rounds import Round
from fleet.lifecycle.heal.triage import Problem
from fleet.lifecycle.heal.webhook import Webhook
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.options import Options
from fleet.lifecycle.revisions import current_instances
from fleet.lifecycle.specs import InstanceSpec, has_another_key
from fleet.lifecycle.state import DeploymentState, NotOurs
from fleet.remote.types import DeploymentRecord
from fleet.text import duration

ROUND_SECONDS = 10


@dataclass(frozen=True)
class Watched:
    """What one round did and found."""

    mended: list[str]  # instances, as ROLE.N
    problems: list[str] = field(default_factory=list)  # what is still wrong
    unreachable: list[str] = field(default_factory=list)  # hosts
    down: bool = False  # `down` has stopped it, so there is nothing to watch


def watch(session: Session, options: Options, once: bool, emit: Listener) -> Watched:
    if once:
        return _round(session, options, None, False, emit)
    emit(Event("note", text=f"Watching {session.name}, every {duration(ROUND_SECONDS)}."))
    has_begun, said = False, ""
    while True:
        news = ""
        try:
            if _round(session, options, ROUND_SECONDS, has_begun, emit).down:
                news = f"{session.name} is down, and is left so."
            has_begun = True
        except (BadInput, NotOurs, NothingUp) as error:
            if not has_begun:
                raise
            news = str(error)
        except Busy as error:
            news = error.message
        except Exception as error:  # whatever it was, the service still needs its watcher
            news = f"This round failed: {error if isinstance(error, FleetError) else repr(error)}"
        if news and news != said:
            emit(Event("note", text=news))
        said = news
        time.sleep(ROUND_SECONDS)


def _round(session: Session, options: Options, every: float | None, has_begun: bool, emit: Listener) -> Watched:
    hosts = session.hosts_as_launched()
    with session.changing(hosts), taking_turns(hosts, options.owner):
        state = hosts.survey()
        store = MemoryStore(hosts, state, session.local_key)
        if not state.surveys and store.last_record:
            state = replace(state, local_record=store.last_record)
        require_record(hosts, state)
        _require_owner(state, options.owner)
        store.begin_round(options.owner, every)
        try:
            if store.note_commands(recent_commands(hosts, state.surveys)):
                state = hosts.survey()  # that command may have ended after the first survey began
                _require_owner(state, options.owner)
            has_begun = has_begun or (every is None and store.memory["every"] is not None)  # cron has run it before
            return _watch_over(hosts, state, store, options, every is None, has_begun, emit)
        finally:
            store.save()


def _watch_over(
    hosts: DeploymentHosts,
    state: DeploymentState,
    store: MemoryStore,
    options: Options,
    once: bool,
    has_begun: bool,
    emit: Listener,
) -> Watched:
    record = require_record(hosts, state)
    secrets = [api_key(record["api_key_env"], needed=False), *hosts.pool.secrets]
    announcer = Announcer(state.name, store.memory, secrets, emit)
    with announcer.reporting_failure():
        inventory = parse_inventory(record["inventory"], state.name)
        announcer.webhook, muted = _webhook(inventory, has_begun)
        options = replace(options, api_key=api_key(record["api_key_env"]))
        if record["down"]:
            store.memory.update({"problems": [], "announced": [], "unproved": False})
            return Watched([], down=True)
        wanted = current_instances(hosts.pool, state)
        _require_same_key(wanted, record, options.api_key)
        this_round = Round(hosts, state, store, announcer, options, emit)
        problems = this_round.run(inventory, wanted, always_probe=once)
    hosts.unlock()
    announcer.report([*problems, *muted], this_round.unseen, this_round.proof)
    announcer.deliver()
    return Watched(this_round.mended, list(store.memory["problems"]), list(this_round.seen.state.errors))


def _webhook(inventory: Inventory, has_begun: bool) -> tuple[Webhook | None, list[Problem]]:
    """An `up` can add `alerts` while a watcher runs without the variables. That must not stop its repairs."""
    try:
        return Webhook.of(inventory.alerts) if inventory.alerts else None, []
    except BadInput as error:
        if not has_begun:
            raise
        return None, [Problem("the webhook", "unset", f"No alerts are sent: {error.message}.")]


def _require_same_key(wanted: list[InstanceSpec], record: DeploymentRecord, key: str) -> None:
    """With another key, every probe would be refused, and a restarted server would lock its clients out."""
    if has_another_key(wanted, key, record["name"]):
        raise BadInput(
            f"{record['api_key_env']} does not hold the API key that {record['name']} was launched with",
            fix="Give the watcher that key, and start it again.",
        )


def _require_owner(state: DeploymentState, owner: str) -> None:
    try:
        state.require_owner(owner)
    except Refused as error:
        fix = "A watcher mends only its owner's deployment. If both names are yours, set FLEET_OWNER to the first."
        raise NotOurs(error.message, fix=fix) from None
