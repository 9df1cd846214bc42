"""fleet exec and fleet shell: the user's commands, on hosts or in the environment of a role."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from fleet.deployment.session import Launched, api_key
from fleet.errors import BadInput, Failed, FleetError
from fleet.playbook.hosts import Hosts
from fleet.playbook.local import Sandbox
from fleet.records import instance_of, select
from fleet.remote.channel.types import Output
from fleet.remote.lifecycle import exec as remote_exec
from fleet.remote.types import ProcessRef
from fleet.ssh import Link, Pool
from fleet.ssh.bootstrap import NESTED_ARGUMENTS
from fleet.text import masked
from fleet.transfer.parties import Party

Command = str | Sequence[str | Path]
OnOutput = Callable[[str, Literal["stdout", "stderr"], bytes], None]
# Opens a host or a container for a transfer, until the stack closes. The flag says that files will be written there.
Place = Callable[[ExitStack, bool], Party]

# Without the start-up files, which could undo the launch environment.
_SHELL = r"PS1='(fleet) \u@\h:\w\$ ' exec bash --norc -i"


@dataclass(frozen=True)
class CommandResult:
    rc: int | None  # None if the command could not be run, or its host was lost
    stdout: str
    stderr: str
    error: FleetError | None = None  # why `rc` is None


@dataclass(frozen=True)
class ExecTarget:
    """One place where a line of bash can run."""

    run: Callable[[str], Iterator[Output]]
    terminal: Callable[[str], int]


@dataclass(frozen=True)
class ExecTargets:
    pool: Pool
    by_host: dict[str, ExecTarget]
    places: dict[str, Place]  # by host, or by HOST/INSTANCE where a host has several of a role's instances
    api_key: str = ""

    def exec(self, command: Command, once: bool, on_output: OnOutput | None) -> dict[str, CommandResult]:
        line = _shell_line(command)
        hosts = list(self.by_host)[:1] if once else list(self.by_host)
        results = self.pool.each(hosts, lambda host: self._run(host, line, on_output))
        return {
            host: CommandResult(None, "", str(result), result) if isinstance(result, FleetError) else result
            for host, result in results.items()
        }

    def shell(self) -> int:
        try:
            return next(iter(self.by_host.values())).terminal(_SHELL)
        except OSError as error:  # the terminal is relayed past sys.stdout
            raise Failed(f"the shell ended: {error.strerror or error}", fix="Check where its output goes.") from None

    def _run(self, host: str, line: str, on_output: OnOutput | None) -> CommandResult:
        kept = {"stdout": bytearray(), "stderr": bytearray()}
        status = None

        def receive(stream: Literal["stdout", "stderr"], data: bytes) -> None:
            if on_output:
                on_output(host, stream, self._masked(data))
            else:
                kept[stream] += data

        for part in self.by_host[host].run(line):
            if "out" in part:
                receive("stdout", part["out"])
            if "err" in part:
                receive("stderr", part["err"])
            status = part.get("rc", status)
        stdout, stderr = (self._masked(bytes(data)).decode(errors="replace") for data in kept.values())
        return CommandResult(status, stdout, stderr)

    def _masked(self, data: bytes) -> bytes:
        """Bytes that are not text pass unchanged, so that output can be piped."""
        text = masked(data.decode(errors="surrogateescape"), [self.api_key, *self.pool.secrets])
        return text.encode(errors="surrogateescape")


def on_hosts(pool: Pool, hosts: Mapping[str, str | None], become: bool, api_key: str = "") -> ExecTargets:
    """`hosts` gives the address of each."""

    def place(host: str) -> Place:
        return lambda *_: Party(host, pool.link(host, become=become), hosts[host])

    if not hosts:
        raise BadInput("the pattern leaves no hosts", fix="Widen it.")
    return ExecTargets(
        pool, {host: _on_host(pool, host, become) for host in hosts}, {host: place(host) for host in hosts}, api_key
    )


def in_deployment(launched: Launched, target: str, become: bool) -> ExecTargets:
    """A role's first process on each of its hosts. Any other target is a pattern, which gives the hosts themselves."""
    record = launched.record
    pool = launched.pool.sandboxed() if isinstance(launched.pool, Sandbox) else launched.pool
    key = api_key(record["api_key_env"], needed=False)
    processes = select(record["processes"], target)
    if not processes:
        groups = {"all": list(record["hosts"])}
        for process in record["processes"]:
            groups.setdefault(process["role"], []).append(process["host"])
        matched = Hosts({host: {} for host in record["hosts"]}, groups, {}).match(target, strict=True)
        addresses = {launched.state.connection_name(host): record["hosts"][host]["address"] for host in matched}
        return on_hosts(pool, addresses, become, key)
    if become:
        raise BadInput("--become is for hosts, and a role runs as it was launched", fix="Name the hosts instead.")
    by_host: dict[str, ExecTarget] = {}
    for process in processes:
        by_host.setdefault(process["host"], _in_role(pool, launched, process, key))
    return ExecTargets(pool, by_host, _places(pool, launched, processes), key)


def _places(pool: Pool, launched: Launched, processes: list[ProcessRef]) -> dict[str, Place]:
    """Each instance has a container of its own, so a copy has to reach them all."""
    firsts: dict[tuple[str, str], ProcessRef] = {}
    for process in processes:
        firsts.setdefault((process["host"], instance_of(process["id"])), process)
    counts = Counter(host for host, _ in firsts)
    labelled = {host if counts[host] == 1 else f"{host}/{instance}": one for (host, instance), one in firsts.items()}

    def place(label: str, process: ProcessRef) -> Place:
        def enter(stack: ExitStack, to_write: bool) -> Party:
            link = _link_to(pool, launched, process)
            inside = stack.enter_context(link_beside(link, launched.state.name, process, to_write))
            return Party(label, inside, process["address"])

        return enter

    return {label: place(label, process) for label, process in labelled.items()}


def link_beside(link: Link, name: str, process: ProcessRef, to_write: bool) -> AbstractContextManager[Link]:
    """A helper in the process's own environment, which sees the paths as the process does."""
    return link.nested(*link.call(remote_exec.python_beside, name, process["id"], NESTED_ARGUMENTS, to_write))


def _link_to(pool: Pool, launched: Launched, process: ProcessRef) -> Link:
    host = launched.state.connection_name(process["host"])
    if host not in launched.state.errors and not launched.state.process(process):
        raise Failed(f"{process['label']} has never been started on {process['host']}", fix="Run `fleet up` first.")
    return pool.link(host)


def _shell_line(command: Command) -> str:
    """Text is a line for bash. A list is a program and its arguments, exactly as given."""
    if isinstance(command, str):
        return command
    if not command:
        raise BadInput("there is no command to run", fix="Give a line for bash, or a program and its arguments.")
    return f"exec {shlex.join(map(str, command))}"


def _on_host(pool: Pool, host: str, become: bool) -> ExecTarget:
    return ExecTarget(
        lambda line: pool.link(host, become=become).lines(["bash", "-c", line]),
        lambda line: pool.link(host).terminal(["bash", "-c", line]),
    )


def _in_role(pool: Pool, launched: Launched, process: ProcessRef, key: str) -> ExecTarget:
    state, record = launched.state, launched.record
    link = partial(_link_to, pool, launched, process)

    def env(line: str) -> dict[str, str]:
        return {"FLEET_ENDPOINT": record["endpoint"] or "", "FLEET_MODEL": record["model"] or "", "FLEET_COMMAND": line}

    def run(line: str) -> Iterator[Output]:
        stdin = b""
        if key:
            line, stdin = f"IFS= read -r OPENAI_API_KEY; export OPENAI_API_KEY\n{line}", f"{key}\n".encode()
        return link().stream(remote_exec.run, name=state.name, process=process["id"], env=env(line), stdin=stdin)

    def terminal(line: str) -> int:
        return link().terminal(link().call(remote_exec.command, name=state.name, process=process["id"], env=env(line)))

    return ExecTarget(run, terminal)
