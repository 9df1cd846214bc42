"""Commands on any hosts: those of a deployment, of an inventory in fleet's or Ansible's form, or of a list."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fleet.api.inventories import which_text
from fleet.api.sessions import find_session, hosts_session, is_simulated
from fleet.deployment.exec import Command, CommandResult, ExecTargets, OnOutput, in_deployment, on_hosts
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


def shell(target: str, *, which: str | Path | None = None, name: str | None = None, on_event: Listener = ignore) -> int:
    """Give this program's terminal to a shell in the target. Returns the shell's exit code."""
    with _targets(target, which_text(which), name, False, on_event) as targets:
        if not sys.stdin.isatty():
            fix = f"In a script, use `fleet exec {target} --once -- COMMAND`."
            raise BadInput("fleet shell needs a terminal", fix=fix)
        return targets.shell()


@contextmanager
def _targets(target: str, which: str | None, name: str | None, become: bool, emit: Listener) -> Iterator[ExecTargets]:
    hosts = _hosts_named_by(which)
    if hosts and not _names_a_role(target, hosts):
        with Pool(hosts.ssh) as pool:
            pool.patience.listener = emit
            yield on_hosts(pool, hosts.match(target, strict=True), become)
    else:
        with closing(find_session(which, name, emit)) as session:
            session.listener = emit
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
