"""The two deployments that are put through faults, and what each must look like when it is up."""

import json
import urllib.request
from dataclasses import dataclass

from tests.chaos.world import IMAGE, NAME, PROGRAM, server

TUNING = {"governor": "performance", "sysctl": {"vm.swappiness": 0, "kernel.numa_balancing": 0}}


def flag(process, name):
    """The values of a flag on a running process's command line."""
    return f"{process.command} ".partition(f" --{name} ")[2].partition("--")[0].split()


def ask(endpoint):
    request = urllib.request.Request(f"{endpoint}/v1/completions", b"{}", {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=30) as reply:
        return json.load(reply)


@dataclass(frozen=True)
class Service:
    user: str = "root"
    stubborn: bool = False  # some workers ignore TERM
    revision: int = 0

    def _engine(self, name, port, **more):
        env = {"STUBBORN": "1"} if self.stubborn and name != "boxed" else {}
        return server(name, port, {"revision": self.revision, **more.pop("args", {})}, env=env, **more)

    def _check_processes(self, world, expected, containers):
        for host in world.hosts:
            servers = world.servers(host)
            running = sorted(process.command.split()[3] for process in servers)
            assert running == expected[host.name], f"{host.name} runs {running}"
            assert world.workers(host) == running, f"{host.name} has the workers {world.workers(host)}"
            revisions = {value for process in servers for value in flag(process, "revision")}
            assert revisions <= {str(self.revision)}, f"{host.name} runs revisions {revisions}, not {self.revision}"
        assert len(world.containers()) == containers, f"containers: {world.containers()}"


@dataclass(frozen=True)
class Plain(Service):
    """No gateway. `pair` is one instance of two ranks, `boxed` is in a container, and the kernel is tuned."""

    def inventory(self, world):
        needs = [f"{world.hosts[0].address}:8100", f"{world.hosts[1].address}:8200"]
        roles = {
            "pair": self._engine("pair", 8100, hosts=["h1", "h2"], hosts_per_instance=2),
            "boxed": self._engine("boxed", 8200, hosts=["h2"], image=IMAGE),
            "front": server("front", 8000, {"needs": needs}, hosts=["h1"], kind="proxy", after=["pair", "boxed"]),
        }
        verify = {"path": "/v1/chat/completions", "body": {}, "expect": "answer from front"}
        return world.lab.inventory(NAME, ssh=world.lab.ssh(self.user), roles=roles, tuning=TUNING, verify=verify)

    def check_up(self, world, deployment):
        self._check_processes(world, {"h1": ["front", "pair"], "h2": ["boxed", "pair"]}, containers=1)
        for host in world.hosts:
            tuning = host.tuning()
            tuned = [tuning[knob] for knob in ("vm/swappiness", "cpu/cpu0/cpufreq/scaling_governor")]
            assert tuned == ["0", "performance"], f"{host.name} is not tuned: {tuned}"
        status = deployment.status()
        assert [process.state for process in status.processes] == ["ready"] * 4, status
        assert "answer from front" in ask(world.endpoint)["choices"][0]["text"]


@dataclass(frozen=True)
class Gated(Service):
    """Replicas behind a router and the gateway. They are on both hosts, or all in containers on the second."""

    instances: int = 2
    boxed: bool = False
    broken: bool = False

    def _places(self):
        return ["h2"] * self.instances if self.boxed else ["h1", "h2"] * (self.instances // 2)

    def inventory(self, world):
        hosts = sorted(set(self._places()))
        more = {"image": IMAGE} if self.boxed else {}
        args = {"broken": True} if self.broken else {}
        serve = self._engine("replica", 8100, kind="serve", hosts=hosts, instances=self.instances, args=args, **more)
        proxy = {"hosts": ["h1"], "port": 8000, "entrypoint": [*PROGRAM, "router"]}
        roles = {"serve": {**serve, "retries": 0 if self.broken else 2}, "proxy": proxy}
        return world.lab.inventory(NAME, ssh=world.lab.ssh(self.user), roles=roles, gateway=True)

    def check_up(self, world, deployment):
        self.check_serving(world)
        status = deployment.status()
        assert [process.state for process in status.processes] == ["ready"] * (self.instances + 2), status
        current = [revision for revision in deployment.history() if revision.current]
        assert len(current) == 1 and current[0].verified, f"the current revision is {current}"
        for host in world.hosts:
            stored = world.stored_revision(host, self.user)
            assert stored == (current[0].revision, self.revision), f"{host.name} has {stored}, not {current}"

    def check_serving(self, world):
        """Judged by the hosts' process tables and the endpoint, without a word from fleet."""
        expected = {name: ["replica"] * self._places().count(name) for name in ("h1", "h2")}
        expected["h1"].append("router")
        self._check_processes(world, expected, containers=self.instances * self.boxed)
        assert len(world.gateways()) == 1, f"gateways: {world.gateways()}"
        (router,) = world.servers(world.hosts[0], "router")
        replicas = [(host, process) for host in world.hosts for process in world.servers(host, "replica")]
        urls = sorted(f"http://{host.address}:{flag(process, 'port')[0]}" for host, process in replicas)
        assert sorted(flag(router, "worker-urls")) == urls, f"the router is not in front of {urls}: {router.command}"
        answered = {ask(world.endpoint)["system_fingerprint"] for _ in replicas}
        assert [each.partition("@")[2] for each in answered] == [str(self.revision)] * self.instances, answered
