"""A controller and its hosts, on a network of their own with no way out."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tests.lab.host import Host
from tests.lab.support import PATH, hold, release, require, run, wait_for

SUBNET = "10.77.0"
CLONE_NEWNET = 0x40000000


def join_network(descriptor):
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


class Lab:
    """Within `with Lab()`, the calling thread and the threads and processes that it starts are the controller."""

    address = f"{SUBNET}.1"

    def __init__(self):
        self.hosts = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(tempfile.mkdtemp(prefix="fleet-lab-"))
            stack.callback(shutil.rmtree, self.folder)
            stack.callback(self._remove_cgroups)
            self.key, self.known_hosts = self.folder / "key", self.folder / "known_hosts"
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", self.key)
            self.known_hosts.touch()

            holder = hold("unshare", "--net", "sh", "-c", "echo ready; read line")
            stack.callback(release, holder)
            self.network = network = f"/proc/{holder.pid}/ns/net"
            self.inside = [shutil.which("nsenter", path=PATH), f"--net={network}"]
            self.ip(
                "link set lo up\nlink add eth0 address 02:00:00:00:00:01 type bridge\n"
                f"addr add {self.address}/24 dev eth0\nlink set eth0 up\n"
            )
            outside = stack.enter_context(open("/proc/thread-self/ns/net"))
            with open(network) as inside:
                join_network(inside.fileno())
            stack.callback(join_network, outside.fileno())
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _remove_cgroups(self):
        top = Path("/sys/fs/cgroup")
        for parent in (*top.glob(self.folder.name), *top.glob(f"*/{self.folder.name}")):
            for folder, _, _ in os.walk(parent, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)

    def ip(self, commands):
        run(*self.inside, "ip", "-batch", "-", stdin=commands)

    # Hosts

    def add(self, name=None, **options):
        return self.add_all([name or f"h{len(self.hosts) + 1}"], **options)[0]

    def add_all(self, names, *, docker=False, sshd="", shell="/bin/bash", share=(), nic="eth0"):
        """Boots hosts side by side. `names` may be a number; `share` lists folders to show them, read-only.

        `docker` is one of DOCKER_SETUPS, or True for Debian's engine.
        """
        if isinstance(names, int):
            names = [f"h{len(self.hosts) + 1 + index}" for index in range(names)]
        hosts = [self._make(name, f"{SUBNET}.{11 + len(self.hosts)}", share=share) for name in names]

        def start(host):
            self._plug_in(host, nic)
            host.install(sshd, shell, docker)
            host.boot()

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(start, hosts))
        for host in hosts:
            self._trust([host.address], host)
        return hosts

    def crowd(self, count, *, sshd="", share=()):
        """One sshd on the controller's loopback, for many hosts. Returns the host behind them, and their addresses."""
        addresses = [f"127.0.{1 + index // 250}.{1 + index % 250}" for index in range(count)]
        host = self._make("crowd", addresses[0], own_network=False, share=share)
        roots = "".join(f"Match LocalAddress {each}\n  SetEnv FLEET_ROOT=/hosts/{each}\n" for each in addresses)
        host.install(f"{sshd}\nMaxStartups 2000\n{roots}", "/bin/bash", docker=False)
        for address in addresses:
            for folder in ("var/tmp", "run/lock", "tmp"):
                path = host.path(f"/hosts/{address}/{folder}")
                path.mkdir(parents=True)
                path.chmod(0o1777)
        host.boot()
        self._trust(addresses, host)
        return host, addresses

    def registry(self):
        """Starts a Docker registry on a host that no inventory lists, and returns its ADDRESS:PORT."""
        require("docker-registry")
        host = self.add("registry")
        host.write(
            "/etc/registry.yml", "version: 0.1\nstorage: {filesystem: {rootdirectory: /srv}}\nhttp: {addr: ':5000'}"
        )
        host.spawn("exec docker-registry serve /etc/registry.yml")
        wait_for(lambda: ":5000" in host.out("ss -ltn"), "the registry")
        return f"{host.address}:5000"

    def _make(self, name, address, **options):
        self.hosts[name] = host = Host(self, name, address, **options)
        self._cleanup.callback(host.close)
        return host

    def _plug_in(self, host, nic):
        mac = f"02:00:00:00:00:{int(host.address.rpartition('.')[2]):02x}"
        # Fixed neighbours: else a cut link soon answers "no route to host", which is the easy case.
        self.ip(
            f"link add {host.port_name} type veth peer name {nic} address {mac} netns {host.network}\n"
            f"link set {host.port_name} master eth0 up\nneigh replace {host.address} lladdr {mac} dev eth0\n"
        )
        host.ip(
            f"link set lo up\naddr add {host.address}/24 dev {nic}\nlink set {nic} up\n"
            f"neigh replace {self.address} lladdr 02:00:00:00:00:01 dev {nic}\n"
        )

    def _trust(self, addresses, host):
        with self.known_hosts.open("a") as file:
            file.writelines(f"{address} {host.host_key}\n" for address in addresses)

    # fleet

    def ssh(self, user="root", **more):
        """An inventory's `ssh` section."""
        return {"user": user, "key": str(self.key), "known_hosts": str(self.known_hosts), **more}

    def inventory(self, name="lab", *, hosts=None, **keys):
        """Writes an inventory file. `hosts` maps names to their keys (default: all); addresses are filled in."""
        if hosts is None:
            hosts = {each: {} for each in self.hosts if each != "registry"}
        hosts = {
            each: {"address": self.hosts[each].address, **own} if each in self.hosts else own
            for each, own in hosts.items()
        }
        data = {"name": name, "hardware": "cpu", "ssh": self.ssh(), "hosts": hosts, **keys}
        path = self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(data, allow_unicode=True, sort_keys=False), encoding="utf-8")
        return path

    def start_fleet(self, *args, env=None, **options):
        """Starts the `fleet` command and returns its Popen. It is killed, at the latest, when the lab closes."""
        process = subprocess.Popen(
            # A test run in a shell's background ignores SIGINT, and so would its children.
            [*self.inside, "/usr/bin/env", "--default-signal=INT", sys.executable, "-m", "fleet", *map(str, args)],
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})},
            encoding="utf-8",
            errors="replace",
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def fleet(self, *args, expect=0, timeout=200, env=None):
        """Runs the `fleet` command. `expect` is its exit code, or None for any."""
        process = self.start_fleet(*args, env=env)
        out, err = process.communicate(timeout=timeout)
        assert expect in (None, process.returncode), f"fleet {args} exited with {process.returncode}:\n{out}{err}"
        return subprocess.CompletedProcess(args, process.returncode, out, err)
