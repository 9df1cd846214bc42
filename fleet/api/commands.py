"""Commands and copies on any hosts: those of a deployment, of fleet's or Ansible's inventory, or of a list."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from fleet.api.inventories import which_text
from fleet.api.sessions import find_session, hosts_session, is_simulated
from fleet.deployment import cp as copying
from fleet.deployment.cp import Copied
from fleet.deployment.exec import Command, CommandResult, ExecTargets, OnOutput, in_deployment, on_hosts
from fleet.deployment.session import OnPrompt
from fleet.errors import BadInput
from fleet.events import Listener, ignore
from fleet.inventory.schema import KINDS
from fleet.playbook.hosts import Hosts, hosts_of, read_hosts
from fleet.ssh import Pool


def execute(
    target: str,
    command: Command,
    *,
    which: str | Path | None = None,
    name: str | None = None,
    once: bool = False,
    become: bool = False,
    on_output: OnOutput | None = None,
    on_event: Listener = ignore,
) -> dict[str, CommandResult]:
    """Like `Deployment.exec`. With a pattern of hosts as the target, nothing has to be launched there."""
    with _targets(target, which_text(which), name, become, on_event) as targets:
        return targets.exec(command, once, on_output)


def cp(
    source: str | Path,
    dest: str | Path,
    *,
    which: str | Path | None = None,
    name: str | None = None,
    become: bool = False,
    on_event: Listener = ignore,
    on_prompt: OnPrompt = nullcontext,
) -> dict[str, Copied]:
    """Like `Deployment.cp`. With a pattern of hosts as the target, nothing has to be launched there."""
    request = copying.parse(source, dest)
    with _targets(request.target, which_text(which), name, become, on_event, on_prompt) as targets:
        return copying.cp(targets, request, on_event)


def shell(target: str, *, which: str | Path | None = None, name: str | None = None, on_event: Listener = ignore) -> int:
    """Give this program's terminal to a shell in the target. Returns the shell's exit code."""
    with _targets(target, which_text(which), name, False, on_event) as targets:
        if not sys.stdin.isatty():
            fix = f"In a script, use `fleet exec {target} --once -- COMMAND`."
            raise BadInput("fleet shell needs a terminal", fix=fix)
        return targets.shell()


@contextmanager
def _targets(
    target: str, which: str | None, name: str | None, become: bool, emit: Listener, on_prompt: OnPrompt = nullcontext
) -> Iterator[ExecTargets]:
    hosts = _hosts_named_by(which)
    if hosts and not _names_a_role(target, hosts):
        with Pool(hosts.ssh) as pool:
            pool.patience.listener, pool.pause = emit, on_prompt
            yield on_hosts(pool, {host: hosts.address_of(host) for host in hosts.match(target, strict=True)}, become)
    else:
        with closing(find_session(which, name, emit)) as session:
            session.listener, session.on_prompt = emit, on_prompt
            yield in_deployment(session.launched(), target, become)


def _hosts_named_by(which: str | None) -> Hosts | None:
    if which and Path(which).is_file() and not is_simulated(which):
        return read_hosts(which)
    if which and "," in which:
        return hosts_of(hosts_session(which).inventory(ignore))
    return None


def _names_a_role(target: str, hosts: Hosts) -> bool:
    role, inventory = target.split(".")[0], hosts.inventory
    if inventory is None:
        return False
    if not inventory.role_names:  # the file has only hosts, so any other name may be a role of what runs there
        return not hosts.match(target)
    return role in hosts.groups and role in (*inventory.roles, *KINDS)
