"""Runs the tasks that prepare hosts without launching anything, and makes real projects for them to install."""

import subprocess
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from fleet.inventory import load_inventory
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.options import Options
from fleet.plan import make_plan
from fleet.playbook.task import Call
from fleet.ssh import Pool
from fleet.tasks.prepare import TASKS
from fleet.tasks.rollout import Rollout

STEPS = {
    "image": ("image", {}),
    "install": ("install", {}),
    "live": ("install", {"stage": "live"}),
    "weights": ("weights", {}),
    "container": ("container", {}),
    "tune": ("tune", {}),
    "restore": ("tune", {"state": "restored"}),
}
# Every build leaves a stamp of its own in the package, as a compiler leaves a library.
SETUP = """\
import os, pathlib, time, uuid
from setuptools import find_packages, setup

exec(pathlib.Path("csrc/kernel.c").read_text())
seen = {{name: os.environ.get(name) for name in ("VLLM_TARGET_DEVICE", "SOC_VERSION", "ASCEND_HOME_PATH")}}
pathlib.Path("{package}/_built.py").write_text(f"STAMP = {{uuid.uuid4().hex!r}}\\nSEEN = {{seen!r}}\\n")
setup(
    name="{package}",
    version=os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"],
    packages=find_packages(),
    install_requires={requires!r},
    {extra}
)
"""
PYPROJECT = '[build-system]\nrequires = ["setuptools", "wheel"]\nbuild-backend = "setuptools.build_meta"\n'


@dataclass
class Prepared:
    rollout: Rollout
    events: list
    results: dict = field(default_factory=dict)

    @property
    def changed(self):
        return any(result["changed"] for result in self.results.values())

    @property
    def warnings(self):
        return [event.text for event in self.events if event.kind == "warning"]

    def runtime(self, host):
        return self.rollout.preparation(None, False).runtime(self.rollout.plan.on(host)[0])


def prepare(path, *steps, check=False, update=False, skip_checks=(), on_event=None):
    """`tune` and `restore` run on the first host."""
    inventory, events = load_inventory(path), []

    def emit(event):
        events.append(event)
        if on_event:
            on_event(event)

    with Pool({host: inventory.ssh_of(host) for host in inventory.hosts}) as pool:
        hosts = DeploymentHosts(pool, inventory.name, {}, inventory.name, None)
        done = Prepared(
            Rollout(hosts, make_plan(inventory), Options("tester", update=update, skip_checks=skip_checks), emit),
            events,
        )
        for step in steps:
            task, args = STEPS[step]
            host = done.rollout.plan.hosts[0]
            call = Call(host, args, {}, None, emit, Path(), check=check, context=done.rollout)
            done.results[step] = TASKS[task].run(call)
    return done


def serving(lab, name, hosts, **keys):
    """An inventory with an engine on each of these hosts."""
    keys.setdefault("model", {"path": "/weights/model"})
    return lab.inventory(name, hosts={host.name: {"roles": ["serve"]} for host in hosts}, **keys)


def traffic(*hosts):
    """Bytes in and out of these hosts so far, as their kernels count them."""
    lines = [line for host in hosts for line in host.out("cat /proc/net/dev").splitlines() if "eth0:" in line]
    return sum(int(line.split(":")[1].split()[column]) for line in lines for column in (0, 8))


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
    return subprocess.run(
        ["git", *identity, *map(str, words)], cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def commit(folder, files):
    write(folder, files)
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


def project(package, requires=(), extra=""):
    """The files of a project. csrc/kernel.c is run by the build, so that a test can make it fail or hang."""
    return {
        "setup.py": SETUP.format(package=package, requires=list(requires), extra=extra),
        "pyproject.toml": PYPROJECT,
        "csrc/kernel.c": "",
        f"{package}/__init__.py": "WORD = 'one'\n",
    }


def wheel(folder, name, version, requires=None, code=""):
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}/__init__.py", f"VERSION = {version!r}\n{code}")
        needs = f"Requires-Dist: {requires}\n" if requires else ""
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path
