"""fleet up: from an inventory to a service that answers."""

from __future__ import annotations

import json
import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleet.cli.common import (
    InventoryArgument,
    Json,
    Name,
    Only,
    Overrides,
    Sim,
    TakeOver,
    Timeout,
    Update,
    console,
    print_json,
)

if TYPE_CHECKING:
    from fleet.records import DeploymentRecord


def command(
    inventory: InventoryArgument,
    overrides: Overrides = None,
    sim: Sim = False,
    name: Name = None,
    only: Only = None,
    update: Update = False,
    skip_check: Annotated[list[str] | None, typer.Option(metavar="CODE", help="Go ahead despite this check.")] = None,
    timeout: Timeout = None,
    down_on_failure: Annotated[
        bool, typer.Option("--down-on-failure", help="Stop everything if the launch fails.")
    ] = False,
    take_over: TakeOver = False,
    as_json: Json = False,
) -> None:
    """Check, prepare, launch in order, and prove it with a real request."""
    from fleet.api import load_session
    from fleet.cli.view import watched
    from fleet.records import read_bookmark

    session = load_session(inventory, overrides or [], name, sim)
    left = "What was launched keeps running: `fleet up` goes on from here, and `fleet down` stops it."
    with watched(session, as_json, left) as (deployment, view):
        done = deployment.up(
            only=only or (),
            update=update,
            skip_checks=skip_check or (),
            timeout=timeout,
            down_on_failure=down_on_failure,
            take_over=take_over,
            on_event=view,
        )
    if as_json:
        return print_json(
            {"name": session.name, "endpoint": done.endpoint, "changed": done.changed, "model": done.model}
        )
    at = f" at {done.endpoint}" if done.endpoint else ""
    what = ", ".join(only) if only and not at else session.name
    console().print(f"\n{what} is up{at}{' (simulated)' * sim}: {done.changed} changed", style="bold green")
    if done.endpoint and (record := read_bookmark(session.bookmark)):
        console().print(f"  {curl(record)}")
    return None


def curl(record: DeploymentRecord) -> str:
    verify = record["verify"] or {}
    path = verify.get("path") or "/v1/chat/completions"
    examples: dict[str, dict[str, Any]] = {
        "embeddings": {"input": "Hello"},
        "/chat/completions": {"messages": [{"role": "user", "content": "Hello"}]},
    }
    body = verify.get("body") or next((body for end, body in examples.items() if path.endswith(end)), None)
    words = ["curl", shlex.quote(f"{record['endpoint']}{path}")]
    if record["api_key_env"]:
        words.append(f'-H "Authorization: Bearer ${record["api_key_env"]}"')
    if body:
        body = {"model": record["model"], **body} if record["model"] else body
        words += ["-H 'Content-Type: application/json' -d", shlex.quote(json.dumps(body, ensure_ascii=False))]
    return " ".join(words)
