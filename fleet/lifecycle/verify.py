"""The last step of a launch: every process is ready, and a real request goes through."""

from __future__ import annotations

from fleet.errors import Failed
from fleet.events import Event, Listener
from fleet.lifecycle.client import Client
from fleet.lifecycle.endings import how_long_ago
from fleet.lifecycle.heal.naming import blaming_hangs
from fleet.lifecycle.log_sources import source_of
from fleet.lifecycle.proof import prove, prove_without_proxy
from fleet.lifecycle.state import DeploymentState
from fleet.remote.types import DeploymentRecord

VERIFY_SECONDS = 300  # the first request also warms the kernels up


def wants_proof(record: DeploymentRecord) -> bool:
    has_both_sides = {"prefill", "decode"} <= {process["kind"] for process in record["processes"]}
    return record["verify"] is not None and (record["front"] is not None or has_both_sides)


def first_not_ready(state: DeploymentState, record: DeploymentRecord) -> Failed | None:
    for wanted in record["processes"]:
        process = state.process(wanted)
        if process is None or process.state != "ready":
            return Failed(
                f"{source_of(wanted)} is not ready",
                evidence=(process.why or how_long_ago(process.ending)) if process else "It has not been started.",
                fix=f"`fleet logs {wanted['role']}` shows its log, and `fleet up` starts it again.",
            )
    return None


def prove_launch(client: Client, emit: Listener) -> str:
    """What was proved, in words."""
    if client.record["front"]:
        proof = blaming_hangs(client, VERIFY_SECONDS, lambda: prove(client, VERIFY_SECONDS, tries=3, emit=emit))
        answered = f"it answered {proof.answer.strip()[:60]!r}"
    else:
        proof = blaming_hangs(client, VERIFY_SECONDS, lambda: prove_without_proxy(client, VERIFY_SECONDS, emit))
        answered = "there is no endpoint to ask"
    if proof.in_doubt:
        emit(Event("warning", text=f"{proof.kv}."))
        return f"{answered}; KV transfer not confirmed"
    return f"{answered}; {proof.kv}" if proof.kv else answered
