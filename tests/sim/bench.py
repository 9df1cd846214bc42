"""Stand-ins started by hand on simulated hosts, so that a test can wire them wrongly."""

import contextlib
import json
import os
import signal
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from fleet import sim
from fleet.inventory import inventory_from_data
from fleet.sim import server_control, standins
from tests.lab import wait_for

CHAT = {"messages": [{"role": "user", "content": "你好"}]}


def http(address, port, path="/v1/chat/completions", body=None, key=None):
    """The status and the text of a reply."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{address}:{port}{path}", data, {"Authorization": f"Bearer {key}"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Started(subprocess.Popen):
    path: Path

    @property
    def log(self):
        return self.path.read_text()

    def ready(self):
        wait_for(lambda: standins.READY in self.log or self.poll() is not None, "a stand-in to start")
        assert standins.READY in self.log, self.log
        return self

    def failure(self):
        assert self.wait(60) == 1, self.log
        return self.log.splitlines()[-1]


class Bench:
    """Two A3 hosts, at the addresses `a` and `b`."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        hosts = {"a": {"address": "198.51.100.1"}, "b": {"address": "198.51.100.2"}}
        self.inventory = sim.simulate(inventory_from_data({"hardware": "ascend-a3", "hosts": hosts}, "bench.yaml"))
        self.a, self.b = (host.address for host in self.inventory.hosts.values())

    def root(self, address):
        return server_control.folder_of("bench") / "hosts" / ("a" if address == self.a else "b")

    def start(self, address, line, *words, **env):
        """`line` is split at spaces; a map among `words` becomes JSON."""
        argv = line.split() + [word if isinstance(word, str) else json.dumps(word) for word in words]
        base = {"PATH": f"{self.root(address)}/usr/local/bin:/usr/bin:/bin", "VLLM_HOST_IP": address}
        base["VLLM_NIXL_SIDE_CHANNEL_HOST"] = address
        path = self.folder / f"{len(self.started)}.log"
        with path.open("w") as log:
            env = {**base, "FLEET_SIM_LOAD_SECONDS": "0", **env}
            self.started.append(Started(argv, env=env, stdout=log, stderr=log, start_new_session=True))
        self.started[-1].path = path
        return self.started[-1]

    def script(self, address, name):
        return str(next((self.root(address) / "vllm-workspace").rglob(name)))

    def close(self):
        for started in self.started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)
            started.wait()
