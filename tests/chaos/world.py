"""The hosts of the fault suite, the bystanders on them, and what must hold of both after `down`."""

import contextlib
import fcntl
import json
import os
import re
from pathlib import Path
from unittest import mock

import fleet
from tests.lab import BASE_IMAGE, wait_for
from tests.lab.host import USERS

NAME = "victim"
SERVER = "/opt/server.py"
SERVER_TEXT = Path(__file__).with_name("server.py").read_text(encoding="utf-8")
IMAGE = "lab/chaos:1"
PROGRAM = ["python3", "-IS", SERVER]
OURS = ("pair", "boxed", "front", "replica", "router")


def server(name, port, args=(), **more):
    return {
        "command": [*PROGRAM, name],
        "port": port,
        "args": {"port": port, **dict(args)},
        "ready": {"http": "/health"},
        **more,
    }


def ledger_files(host, pattern):
    top = host.path("/var/tmp")
    return [*top.glob(f"fleet-claims-*/{pattern}"), *top.glob(f"fleet-ledger/{pattern}")]


class World:
    def __init__(self, lab, docker):
        """An idle Docker engine takes its share of the CPU, so a world has one only for the rounds that need it."""
        self.lab, self.docker = lab, docker
        self.hosts = [lab.add("h1"), lab.add("h2", docker=docker)]
        self.endpoint = f"http://{self.hosts[0].address}:8000"
        if docker:
            self.hosts[1].load_image()
            self.hosts[1].load_image(IMAGE, [{SERVER: SERVER_TEXT}])
        for host in self.hosts:
            host.write(SERVER, SERVER_TEXT)
        self.untuned = {host.name: host.tuning() for host in self.hosts}
        self.settle_bystanders()

    # Bystanders

    def settle_bystanders(self, watchers=0):
        """A colleague's deployment under the same account, the same program started by hand, and a container."""
        roles = {"theirs": server("theirs", 9000, hosts=["h1", "h2"])}
        theirs = self.lab.inventory("colleague", roles=roles, verify=False)
        colleague = {"FLEET_OWNER": "colleague@desk", "FLEET_HOME": str(self.lab.folder / "colleague")}
        with mock.patch.dict(os.environ, colleague), fleet.load(theirs) as deployment:
            deployment.up()
        for host in self.hosts:
            if not host.processes("by-hand"):
                host.spawn(f"exec python3 -IS {SERVER} by-hand --port 9100")
                wait_for(lambda host=host: host.processes("worker-of-by-hand"))
        if self.docker and not self.hosts[1].processes("sleep 987654"):
            self.hosts[1].docker("run", "-d", "--net=none", "--label=bystander", BASE_IMAGE, "sleep", "987654")
        self.their_containers = self._containers("--filter=label=bystander")
        self.bystanders = {}
        for host in self.hosts:
            # A watcher's connection stays open.
            wait_for(lambda host=host: len(host.processes("sshd: root")) <= watchers, "the colleague to disconnect")
            self.bystanders[host.name] = {
                process.pid: process.command for process in host.workload() if not self._transient(process)
            }

    def _transient(self, process):
        marks = ("theirs", "by-hand", "/colleague/", "987654", *self.their_containers)
        return not any(mark in process.command for mark in marks)

    def check_bystanders(self):
        for host in self.hosts:
            living = {process.pid: process.command for process in host.processes() if process.state != "T"}
            harmed = self.bystanders[host.name].items() - living.items()
            assert not harmed, f"bystanders on {host.name} were harmed: {harmed}"

    # Invariants

    def servers(self, host, *names):
        """Our engines and routers on a host; a fork that has not yet become a worker is not one."""
        found = [p for p in host.processes(SERVER) if p.command.startswith("python3")]
        pids = {process.pid for process in found}
        return [p for p in found if p.parent not in pids and p.command.split()[3] in (names or OURS)]

    def workers(self, host):
        names = [process.command.split()[0].removeprefix("worker-of-") for process in host.processes("worker-of-")]
        return sorted(name for name in names if name in OURS)

    def gateways(self):
        return [process for process in self.hosts[0].processes("/gateway --") if f"/{NAME}/" in process.command]

    def ours(self, host):
        return self.servers(host) + (self.gateways() if host is self.hosts[0] else [])

    def _containers(self, *options):
        return set(self.hosts[1].docker("ps", "-aq", *options).split()) if self.docker else set()

    def containers(self):
        found = self._containers()
        assert self.their_containers <= found, "a bystander's container was removed"
        return found - self.their_containers

    def stored_revision(self, host, user):
        """The revision that a host's record names, and the `revision` flag in its inventory."""
        path = host.path(f"/var/tmp/fleet-{USERS[user]}/{NAME}/deployment.json")
        record = json.loads(path.read_bytes())
        return record["revision"], int(re.search(r"revision\W+(\d+)", json.dumps(record["inventory"]))[1])

    def check_down(self):
        for host in self.hosts:
            assert not (left := self.ours(host) + self.workers(host)), f"left on {host.name}: {left}"
            changed = host.tuning().items() - self.untuned[host.name].items()
            assert not changed, f"still set on {host.name}: {changed}"
        assert not self.containers(), f"containers left: {self.containers()}"
        for host in self.hosts:
            # The helper and its sshd take a moment to go; after a cut link, until their heartbeat fails.
            try:
                wait_for(lambda host=host: not self._strays(host), timeout=40, pause=0.1)
            except AssertionError:
                raise AssertionError(f"left on {host.name}: {self._strays(host)}") from None
            assert not (held := self._locks(host)), f"still locked on {host.name}: {held}"
            claims = [path for path in ledger_files(host, "*.claim") if b'"colleague"' not in path.read_bytes()]
            assert not claims + ledger_files(host, f"*{NAME}.tuning"), f"the ledger of {host.name} still names us"
        self.check_bystanders()

    def _strays(self, host):
        # sshd keeps a dead connection until TCP gives up, which is not in fleet's hands.
        others = [process for process in host.workload() if not process.name.startswith("sshd")]
        return [process for process in others if process.pid not in self.bystanders[host.name]]

    def state_files(self, host):
        """What fleet stores of this deployment, logs aside."""
        top = host.path("/var/tmp")
        found = [*ledger_files(host, "*tuning*"), *host.path("/run").glob("fleet/*")]
        for home in top.glob(f"fleet-[0-9]*/*{NAME}*"):  # unlike `**`, a walk survives a folder that is pruned
            found += [Path(folder, name) for folder, _, names in os.walk(home) for name in names]
        with contextlib.suppress(FileNotFoundError):  # claims come and go
            found += [path for path in ledger_files(host, "*.claim") if b'"colleague"' not in path.read_bytes()]
        return sorted(path for path in found if path.is_file() and not path.name.startswith("log."))

    def _locks(self, host):
        held = []
        for path in self.state_files(host):
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    held.append(path.name)
        return held
