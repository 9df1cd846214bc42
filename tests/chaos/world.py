"""The deployment that is put through faults, the bystanders around it, and what must hold of both."""

import contextlib
import fcntl
import os
import urllib.request
from pathlib import Path
from unittest import mock

import fleet
from tests.lab import BASE_IMAGE, wait_for

NAME = "victim"
SERVER = "/opt/server.py"
SERVER_TEXT = Path(__file__).with_name("server.py").read_text(encoding="utf-8")
IMAGE = "lab/chaos:1"
TUNING = {"governor": "performance", "sysctl": {"vm.swappiness": 0, "kernel.numa_balancing": 0}}
# What runs on each host when the deployment is up: `pair` is one instance of two ranks, `boxed` is in a container.
SERVERS = {"h1": ["front", "pair"], "h2": ["boxed", "pair"]}


def server(name, port, *backends, **more):
    command = ["python3", "-IS", SERVER, name, str(port), *backends]
    return {"command": command, "port": port, "ready": {"http": "/health"}, **more}


def ledger_files(host, pattern):
    top = host.path("/var/tmp")
    return [*top.glob(f"fleet-claims-*/{pattern}"), *top.glob(f"fleet-ledger/{pattern}")]


class World:
    def __init__(self, lab):
        self.lab = lab
        self.hosts = [lab.add("h1"), lab.add("h2", docker=True)]
        self.docker_host = self.hosts[1]
        self.docker_host.load_image()
        self.docker_host.load_image(IMAGE, [{SERVER: SERVER_TEXT}])
        for host in self.hosts:
            host.write(SERVER, SERVER_TEXT)
        self.untuned = {host.name: host.tuning() for host in self.hosts}
        self.settle_bystanders()

    def inventory(self, user="root", revision=0, stubborn=False):
        env = {"REVISION": str(revision)}
        backends = [f"{self.hosts[0].address}:8100", f"{self.hosts[1].address}:8200"]
        roles = {
            "pair": server("pair", 8100, hosts=["h1", "h2"], hosts_per_instance=2, env=env),
            "boxed": server("boxed", 8200, hosts=["h2"], image=IMAGE, env=env),
            "front": server("front", 8000, *backends, hosts=["h1"], kind="proxy", after=["pair", "boxed"]),
        }
        if stubborn:
            roles["pair"]["env"] = {**env, "STUBBORN": "1"}
        verify = {"path": "/v1/chat/completions", "body": {}, "expect": "answer from front"}
        return self.lab.inventory(NAME, ssh=self.lab.ssh(user), roles=roles, tuning=TUNING, verify=verify)

    # Bystanders

    def settle_bystanders(self):
        """A colleague's deployment under the same account, the same program started by hand, and a container."""
        roles = {"theirs": server("theirs", 9000, hosts=["h1", "h2"])}
        theirs = self.lab.inventory("colleague", roles=roles, verify=False)
        colleague = {"FLEET_OWNER": "colleague@desk", "FLEET_HOME": str(self.lab.folder / "colleague")}
        with mock.patch.dict(os.environ, colleague), fleet.load(theirs) as deployment:
            deployment.up()
        for host in self.hosts:
            if not host.processes("by-hand"):
                host.spawn(f"exec python3 -IS {SERVER} by-hand 9100")
                wait_for(lambda host=host: host.processes("worker-of-by-hand"))
        if not self.docker_host.processes("sleep 987654"):
            self.docker_host.docker("run", "-d", "--net=none", "--label=bystander", BASE_IMAGE, "sleep", "987654")
        self.their_containers = set(self.docker_host.docker("ps", "-aq", "--filter=label=bystander").split())
        self.bystanders = {}
        for host in self.hosts:
            wait_for(lambda host=host: not host.processes("sshd: root"), "the colleague's connections to close")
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

    def servers(self, host):
        """Our engines on a host; a fork that has not yet become a worker is not one."""
        found = [p for p in host.processes() if p.command.startswith("python3") and SERVER in p.command]
        pids = {process.pid for process in found}
        return [p for p in found if p.parent not in pids and p.command.split()[3] in SERVERS[host.name]]

    def containers(self):
        found = set(self.docker_host.docker("ps", "-aq").split())
        assert self.their_containers <= found, "a bystander's container was removed"
        return found - self.their_containers

    def check_up(self, deployment):
        for host in self.hosts:
            running = sorted(process.command.split()[3] for process in self.servers(host))
            assert running == SERVERS[host.name], f"{host.name} runs {running}"
            workers = sorted(p.command.split()[0].removeprefix("worker-of-") for p in host.processes("worker-of-"))
            assert [each for each in workers if each in SERVERS[host.name]] == running, f"{host.name} has {workers}"
            tuning = host.tuning()
            tuned = [tuning[knob] for knob in ("vm/swappiness", "cpu/cpu0/cpufreq/scaling_governor")]
            assert tuned == ["0", "performance"], f"{host.name} is not tuned: {tuned}"
        assert len(self.containers()) == 1, f"containers: {self.containers()}"
        status = deployment.status()
        assert [process.state for process in status.processes] == ["ready"] * 4, status
        with urllib.request.urlopen(status.endpoint, timeout=30) as reply:
            assert b"answer from front" in reply.read()
        self.check_bystanders()

    def check_down(self):
        for host in self.hosts:
            workers = [p for p in host.processes("worker-of-") if p.pid not in self.bystanders[host.name]]
            assert not self.servers(host) + workers, f"left on {host.name}: {self.servers(host) + workers}"
            changed = host.tuning().items() - self.untuned[host.name].items()
            assert not changed, f"still set on {host.name}: {changed}"
        assert not self.containers(), f"containers left: {self.containers()}"
        for host in self.hosts:
            # The helper and its sshd take a moment to go; after a cut link, until their heartbeat fails.
            try:
                wait_for(lambda host=host: not self._strays(host), timeout=40)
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
        for home in top.glob(f"fleet-[0-9]*/{NAME}"):  # unlike `**`, a walk survives a folder that is pruned meanwhile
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
