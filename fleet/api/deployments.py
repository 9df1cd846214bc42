"""Get a Deployment: from an inventory, or from the records of one that was launched."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path

from fleet.api.inventories import InventorySource, read_inventory, which_text
from fleet.api.sessions import find_session
from fleet.api.simulated import SimulatedSession
from fleet.deployment.deployment import Deployment
from fleet.deployment.session import OnPrompt, Session
from fleet.events import Listener, ignore


def load(
    path: InventorySource,
    *,
    set: Iterable[str] = (),
    name: str | None = None,
    sim: bool = False,
    on_event: Listener = ignore,
    on_prompt: OnPrompt = nullcontext,
) -> Deployment:
    """The deployment that an inventory describes, as a file or a dict. `set` holds KEY=VALUE overrides.

    No host is touched yet.
    """
    inventory = read_inventory(path, set, name)
    file = None if isinstance(path, Mapping) else Path(path)
    session = SimulatedSession(inventory.name, inventory, file) if sim else Session(inventory.name, inventory, file)
    session.listener, session.on_prompt = on_event, on_prompt
    return Deployment(session)


def find(
    which: str | Path | None = None,
    *,
    name: str | None = None,
    include_down: bool = True,
    on_event: Listener = ignore,
    on_prompt: OnPrompt = nullcontext,
) -> Deployment:
    """A launched deployment, by its name, its inventory, or its hosts ("a,b").

    Without `which`, it is the one that is up. If none is, it is the last that was, unless `include_down` is false.
    """
    session = find_session(which_text(which), name, on_event, include_down)
    session.listener, session.on_prompt = on_event, on_prompt
    return Deployment(session)
