"""A Docker daemon, on a host or on the controller, and the images that it holds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from fleet.errors import Failed, Refused
from fleet.prepare.progress import Progress
from fleet.remote.prepare import docker, layers
from fleet.ssh import Caller, Controller, Link

if TYPE_CHECKING:
    from fleet.remote.prepare.types import DockerProblem, ImageConfig, ImageFacts, Images

CONTROLLER = Controller.host
FREE_SOME_SPACE = "Free some space (`docker system df` shows what Docker holds), then run it again."
# The first versions of Docker's API with `--platform` on each command.
API_PULL_PLATFORM = (1, 41)  # Docker 20.10; before that it was experimental
API_SAVE_PLATFORM = (1, 48)  # Docker 28.0
API_INSPECT_PLATFORM = (1, 49)  # Docker 28.1


def fix_for(output: str) -> str:
    return FREE_SOME_SPACE if "no space left" in output.lower() else ""


@dataclass(frozen=True)
class DockerDaemon:
    host: str
    link: Link | None  # None on the controller
    docker: list[str]  # the words that reach it, which may start with sudo
    arch: str
    api: tuple[int, ...]
    containerd: bool  # it has the containerd image store, where one name may hold an image for each CPU

    @property
    def serves_other_cpus(self) -> bool:
        """Whether it can pull an image for another CPU, and hand it on."""
        return self.api >= (API_INSPECT_PLATFORM if self.containerd else API_PULL_PLATFORM)

    @property
    def caller(self) -> Caller:
        return self.link or Controller()

    def run(self, progress: Progress, stage: str, *words: str) -> None:
        progress.begin(stage)
        with closing(self.caller.stream(docker.follow, argv=[*self.docker, *words])) as output:
            for item in output:
                data = item.get("out") or item.get("err") or b""
                for line in data.decode(errors="replace").splitlines():
                    progress.log(line)
                if item.get("rc"):
                    evidence = "\n".join(progress.lines[-12:])
                    raise Failed(f"{self.host}: {stage} failed", evidence=evidence, fix=fix_for(evidence))

    def copy_of(self, name: str, platform: str | None = None) -> Copy | None:
        answer = self.caller.call(docker.inspect_images, names=[name], sudo=self.link is not None, platform=platform)
        if "problem" in answer:
            raise docker_error(self.host, answer)
        return _copies(self, answer).get(name)


class Origin(Enum):
    REGISTRY = auto()
    LOCAL = auto()  # built, committed or loaded
    UNKNOWN = auto()


@dataclass(frozen=True)
class Copy:
    """An image as one daemon holds it."""

    daemon: DockerDaemon
    name: str
    facts: ImageFacts

    @property
    def layers(self) -> list[str]:
        return list(self.facts["RootFS"].get("Layers") or [])

    @property
    def config(self) -> ImageConfig:
        return self.facts.get("Config") or {}

    @property
    def digest(self) -> str:
        return layers.digest(self.layers, self.config)

    @property
    def arch(self) -> str:
        return str(self.facts.get("Architecture"))

    @property
    def committed(self) -> bool:
        """Only an image that was made from another on this daemon has a parent."""
        return bool(self.facts.get("Parent"))

    @property
    def origin(self) -> Origin:
        if not self.daemon.containerd:
            return Origin.REGISTRY if self.facts.get("RepoDigests") else Origin.LOCAL
        # This store gives every image a RepoDigest, wherever it came from.
        if self.committed:
            return Origin.LOCAL
        return Origin.REGISTRY if "@" in self.name else Origin.UNKNOWN

    @property
    def platform(self) -> str | None:
        """For `docker save`, which otherwise takes the daemon's own CPU and every other that it holds."""
        if not self.daemon.containerd or self.daemon.api < API_SAVE_PLATFORM:
            return None
        parts = (self.facts.get("Os"), self.facts.get("Architecture"), self.facts.get("Variant"))
        return "/".join(part for part in parts if part)

    def for_cpu(self, arch: str) -> Copy:
        """A daemon shows the image for its own CPU, and may hold one for `arch` under the same name."""
        if self.arch == arch or not self.daemon.containerd or not self.daemon.serves_other_cpus:
            return self
        return self.daemon.copy_of(self.name, f"linux/{arch}") or self


def inspect_daemon(host: str, link: Link | None, names: Sequence[str]) -> tuple[DockerDaemon, dict[str, Copy]]:
    """A daemon, and those of the named images that it holds, in one round trip."""
    caller: Caller = link or Controller()
    answer = caller.call(docker.inspect_daemon, names=list(names), sudo=link is not None)
    if "problem" in answer:
        raise docker_error(host, answer)
    images = answer["images"]
    daemon = DockerDaemon(host, link, images["docker"], answer["arch"], tuple(answer["api"]), answer["containerd"])
    return daemon, _copies(daemon, images)


def _copies(daemon: DockerDaemon, answer: Images) -> dict[str, Copy]:
    # The containerd store shows an image that lacks some of its layers, but with no architecture.
    whole = {name: facts for name, facts in answer["found"].items() if facts and facts.get("Architecture")}
    return {name: Copy(daemon, name, facts) for name, facts in whole.items()}


def inspect_controller(names: Sequence[str]) -> tuple[DockerDaemon | None, dict[str, Copy]]:
    """The controller's own daemon and images. It need not have Docker, so a failure only means that there are none."""
    try:
        return inspect_daemon(CONTROLLER, None, names)
    except (Failed, Refused):
        return None, {}


def docker_error(host: str, answer: DockerProblem) -> Failed | Refused:
    evidence = answer["evidence"]
    if answer["unsupported"]:
        fix = "Install Docker Engine 18.09 or newer, or leave `image` out to run on the host itself."
        return Refused(f"{host}: {answer['problem']}", evidence=evidence, fix=fix)
    if "permission denied" in evidence.lower():
        fix = "Add the user to the docker group, or let it run docker through sudo without a password."
    elif "reference" in evidence:
        fix = "Check the image's name."
    elif evidence:
        fix = "Start it: systemctl start docker"
    else:
        fix = "Install Docker, or leave `image` out to run on the host itself."
    return Failed(f"{host}: {answer['problem']}", evidence=evidence, fix=fix)
