"""Users' commands, on hosts or in the environment of a role."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fleet.deployment.session import api_key
from fleet.errors import BadInput, Failed
from fleet.lifecycle.state import DeploymentState
from fleet.records import DeploymentRecord, ProcessRef
from fleet.remote.channel.types import Output
from fleet.ssh import Link, Pool


@dataclass(frozen=True)
class ExecTarget:
    """Somewhere to run a shell line."""

    run: Callable[[str], Iterator[Output]]  # yields `out` and `err` bytes, then `rc`
    terminal: Callable[[str], int]


def shell_line(words: Sequence[str]) -> str:
    """One word is a line for bash. Several are a program and its arguments, exactly as given."""
    return words[0] if len(words) == 1 else f"exec {shlex.join(words)}"


def on_hosts(pool: Pool, hosts: list[str], become: bool) -> dict[str, ExecTarget]:
    if not hosts:
        raise BadInput("the pattern leaves no hosts", fix="Widen it.")
    return {host: _on_host(pool, host, become) for host in hosts}


def in_deployment(sites: DeploymentState, record: DeploymentRecord, target: str, become: bool) -> dict[str, ExecTarget]:
    """A role's first process on each of its hosts; or, for a pattern, the hosts themselves."""
    from fleet.playbook.hosts import Hosts

    slots = [slot for slot in record["processes"] if f"{slot['id']}.".startswith(f"{target}.")]
    if not slots:
        roles = {
            s["role"]: [o["host"] for o in record["processes"] if o["role"] == s["role"]] for s in record["processes"]
        }
        hosts = Hosts({host: {} for host in record["hosts"]}, {**roles, "all": list(record["hosts"])}, {})
        return on_hosts(sites.pool, [sites.reach(host) for host in hosts.match(target, strict=True)], become)
    if become:
        raise BadInput("--become is for hosts, and a role runs as it was launched", fix="Name the hosts instead.")
    venues: dict[str, ExecTarget] = {}
    for slot in slots:
        venues.setdefault(slot["host"], _in_role(sites, record, slot, api_key(record["api_key_env"], needed=False)))
    return venues


def _on_host(pool: Pool, host: str, become: bool) -> ExecTarget:
    return ExecTarget(
        lambda line: pool.link(host, become=become).lines(["bash", "-c", line]),
        lambda line: pool.link(host).terminal(["bash", "-c", line]),
    )


def _in_role(sites: DeploymentState, record: DeploymentRecord, slot: ProcessRef, key: str) -> ExecTarget:
    host = sites.reach(slot["host"])
    where = {"name": sites.name, "process": slot["id"]}
    env = {"FLEET_ENDPOINT": record["endpoint"] or "", "FLEET_MODEL": record["model"] or ""}

    def link() -> Link:
        if host not in sites.errors and not sites.sighting(slot):
            raise Failed(f"{slot['label']} has never been started on {slot['host']}", fix="Run `fleet up` first.")
        return sites.pool.link(host)

    def run(line: str) -> Iterator[Output]:
        line = f"IFS= read -r OPENAI_API_KEY; export OPENAI_API_KEY\n{line}" if key else line
        return link().stream(
            "lifecycle.exec.run", **where, env={**env, "FLEET_COMMAND": line}, stdin=f"{key}\n".encode() if key else b""
        )

    def terminal(line: str) -> int:
        return link().terminal(link().call("lifecycle.exec.command", **where, env={**env, "FLEET_COMMAND": line}))

    return ExecTarget(run, terminal)
