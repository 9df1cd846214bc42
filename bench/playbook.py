"""The playbooks in workload/, on hosts that have already converged: beside the peers, and on many hosts."""

import functools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from bench.measure import FLEET, medians, timed, verdict
from tests.lab import Lab
from tests.playbook.material import stock

WORKLOAD = Path(__file__).parent / "workload"
REQUIREMENTS = ("ansible-core==2.19.15", "mitogen==0.3.54", "pyinfra==3.10.0")
TARGETS = {"Ansible": 30, "Mitogen": 10, "pyinfra": 2.5}
MODULE_TARGETS = {"Ansible": 3, "Mitogen": 1}
FLOOR = """
for n in 0 1 2 3 4; do
  [ -d /tmp/w20/$1/d$n ] || mkdir -p /tmp/w20/$1/d$n
  echo "host=$1 n=$n" > /tmp/w20/$1/d$n/f
done
for n in 0 1 2 3 4 0 1 2 3 4; do uname -r; test -d /tmp/w20/$1/d$n || exit 1; done
"""


def peers(folder, runs):
    _install(folder)
    with Lab() as lab:
        server, addresses = lab.crowd(16)
        hosts = _named(addresses)
        commands = {
            "fleet": _fleet(lab, hosts),
            "Ansible": _ansible(lab, hosts, folder, mitogen=False),
            "Mitogen": _ansible(lab, hosts, folder, mitogen=True),
            "pyinfra": _pyinfra(lab, hosts, folder),
            "floor": _floor(lab, hosts),
        }
        for name, command in commands.items():
            _converge(name, command, server, hosts)
        found = _medians(commands, runs)
    _judge(found, TARGETS)


def modules(folder, runs):
    _install(folder)
    with Lab() as lab:
        for host in lab.add_all(16):
            stock(host)
            host.run("mkdir /w; apt-get update")
        hosts = {name: host.address for name, host in lab.hosts.items()}
        playbooks = {
            "fleet": _fleet(lab, hosts, "role.yaml"),
            "Ansible": _ansible(lab, hosts, folder, mitogen=False, playbook="role.yaml"),
            "Mitogen": _ansible(lab, hosts, folder, mitogen=True, playbook="role.yaml"),
        }
        playbooks["fleet"]()
        for name, playbook in playbooks.items():  # this also warms each tool's caches
            if len(re.findall(r"ok=16 +changed=0 ", playbook()[1])) != len(hosts):
                sys.exit(f"{name} finds that the role has not converged")
        found = _medians(playbooks, runs)
    _judge(found, MODULE_TARGETS)


def _medians(commands, runs):
    return medians({name: lambda command=command: command()[0] for name, command in commands.items()}, runs)


def _judge(found, targets):
    for name, target in targets.items():
        ratio = found[name].seconds / found["fleet"].seconds
        verdict(ratio >= target, f"{ratio:.1f}x {name} on 16 hosts (target {target}x)")


def scale(runs):
    with Lab() as lab:
        server, addresses = lab.crowd(256)
        commands = {f"{count} hosts": _fleet(lab, _named(addresses[:count])) for count in (16, 64, 256)}
        _converge("fleet", commands["256 hosts"], server, _named(addresses))
        found = _medians(commands, runs)
    growth, peak = found["256 hosts"].seconds / found["16 hosts"].seconds, found["256 hosts"].megabytes
    verdict(growth <= 16, f"16 times the hosts take {growth:.1f} times as long (target: at most 16)")
    verdict(peak < 400, f"{peak:.0f} MB on 256 hosts (target: under 400)")


def _install(folder):
    """pyinfra needs an older paramiko than ours, so the peers have an environment of their own."""
    stamp = folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text() != "\n".join(REQUIREMENTS):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *REQUIREMENTS], check=True)
        stamp.write_text("\n".join(REQUIREMENTS))


def _named(addresses):
    return {f"h{number}": address for number, address in enumerate(addresses)}


def _converge(name, command, server, hosts):
    """An untimed run from nothing, which warms the tool's caches and proves that it does the work."""
    server.run("rm -rf /tmp/w20")
    command()
    for host in hosts:
        for number in range(5):
            if server.read(f"/tmp/w20/{host}/d{number}/f").strip() != f"host={host} n={number}":
                sys.exit(f"{name} wrote the wrong text on {host}")


def _command(lab, argv, **environment):
    environment = {**os.environ, "HOME": str(lab.folder), "LC_ALL": "C.UTF-8", **environment}
    return lambda: timed(argv, env=environment, cwd=WORKLOAD)


def _fleet(lab, hosts, playbook="play.yaml"):
    inventory = lab.inventory(f"hosts-{len(hosts)}", hosts={name: {"address": at} for name, at in hosts.items()})
    return _command(lab, [FLEET, "run", playbook, "-i", inventory])


def _ssh_options(lab):
    return f"-F none -o UserKnownHostsFile={lab.known_hosts} -o IdentitiesOnly=yes -i {lab.key}"


def _ansible(lab, hosts, folder, mitogen, playbook="play.yaml"):
    inventory = lab.folder / "hosts.ini"
    inventory.write_text("".join(f"{name} ansible_host={at} ansible_user=root\n" for name, at in hosts.items()))
    settings = {
        "ANSIBLE_FORKS": "64",
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(lab.folder / "cp"),
        # Its connections stay open from one run to the next, and end with the lab's sshd.
        "ANSIBLE_SSH_ARGS": f"{_ssh_options(lab)} -o ControlMaster=auto -o ControlPersist=600s",
    }
    if mitogen:
        plugins = next(folder.glob("lib/*/site-packages/ansible_mitogen/plugins/strategy"))
        settings.update(ANSIBLE_STRATEGY="mitogen_linear", ANSIBLE_STRATEGY_PLUGINS=str(plugins))
    return _command(lab, [folder / "bin/ansible-playbook", playbook, "-i", inventory], **settings)


def _pyinfra(lab, hosts, folder):
    shared = {"ssh_user": "root", "ssh_key": str(lab.key), "ssh_known_hosts_file": str(lab.known_hosts)}
    inventory = lab.folder / "hosts.py"
    inventory.write_text(f"hosts = {[(name, {'ssh_hostname': at, **shared}) for name, at in hosts.items()]!r}\n")
    return _command(lab, [folder / "bin/pyinfra", "-y", "--parallel", "64", inventory, "pyinfra_deploy.py"])


def _floor(lab, hosts):
    """One ssh a host, all at once, each running one script."""
    remote = functools.partial("sh -c {} floor {}".format, shlex.quote(FLOOR))
    starts = [f"ssh {_ssh_options(lab)} root@{at} {shlex.quote(remote(name))} &" for name, at in hosts.items()]
    return _command(lab, ["sh", "-c", "\n".join([*starts, "wait"])])
