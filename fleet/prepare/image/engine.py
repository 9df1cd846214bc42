"""A Docker engine, on a host or on the controller, and the images that it holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from fleet.errors import Failed, Refused
from fleet.prepare.progress import Progress
from fleet.remote.prepare import docker, layers

if TYPE_CHECKING:
    from fleet.ssh import Link

CONTROLLER = "the controller"
FREE_SOME_SPACE = "Free some space (`docker system df` shows what Docker holds), then run it again."
# The first versions of Docker's API with `--platform` on each command.
API_PULL_PLATFORM = (1, 41)  # Docker 20.10; before that it was experimental
API_SAVE_PLATFORM = (1, 48)  # Docker 28.0
API_INSPECT_PLATFORM = (1, 49)  # Docker 28.1


def fix_for(output: str) -> str:
    return FREE_SOME_SPACE if "no space left" in output.lower() else ""


@dataclass(frozen=True)
class Engine:
    host: str
    link: Link | None  # None on the controller
    docker: list[str]
    arch: str
    api: tuple[int, ...] = ()
    containerd: bool = False  # it has the containerd image store, where one name may hold an image for each CPU

    @property
    def serves_other_cpus(self) -> bool:
        """Whether it can pull an image for another CPU, and hand it on."""
        return self.api >= (API_INSPECT_PLATFORM if self.containerd else API_PULL_PLATFORM)

    def call(self, function: str, **arguments: Any) -> Any:
        if self.link is None:
            return getattr(docker, function)(**arguments)
        return self.link.call(f"prepare.docker.{function}", **arguments)

    def stream(self, function: str, **arguments: Any) -> Iterator[Any]:
        if self.link is None:
            items = getattr(docker, function)(**arguments)
        else:
            items = self.link.stream(f"prepare.docker.{function}", **arguments)
        try:
            yield from filter(None, items)
        finally:
            items.close()

    def run(self, progress: Progress, stage: str, *words: str) -> None:
        progress.begin(stage)
        for item in self.stream("follow", argv=[*self.docker, *words]):
            for line in item.get("out", item.get("err", b"")).decode(errors="replace").splitlines():
                progress.log(line)
            if item.get("rc"):
                evidence = "\n".join(progress.lines[-12:])
                raise Failed(f"{self.host}: {stage} failed", evidence=evidence, fix=fix_for(evidence))

    def copy_of(self, name: str, platform: str | None = None) -> Copy | None:
        answer = self.call("inspect", kind="image", names=[name], sudo=self.link is not None, platform=platform)
        _raise_problem(self.host, answer)
        return _copies(self, answer).get(name)


class Origin(Enum):
    REGISTRY = auto()
    LOCAL = auto()  # built, committed or loaded
    UNKNOWN = auto()


@dataclass(frozen=True)
class Copy:
    """An image as one engine holds it."""

    engine: Engine
    name: str
    facts: dict[str, Any]

    @property
    def layers(self) -> list[str]:
        return list(self.facts["RootFS"].get("Layers") or [])

    @property
    def config(self) -> dict[str, Any]:
        return self.facts.get("Config") or {}

    @property
    def digest(self) -> str:
        return layers.digest(self.layers, self.config)

    @property
    def arch(self) -> str:
        return str(self.facts.get("Architecture"))

    @property
    def committed(self) -> bool:
        """Only an image that was made from another on this engine has a parent."""
        return bool(self.facts.get("Parent"))

    @property
    def origin(self) -> Origin:
        if not self.engine.containerd:
            return Origin.REGISTRY if self.facts.get("RepoDigests") else Origin.LOCAL
        # This store gives every image a RepoDigest, wherever it came from.
        if self.committed:
            return Origin.LOCAL
        return Origin.REGISTRY if "@" in self.name else Origin.UNKNOWN

    @property
    def platform(self) -> str | None:
        """For `docker save`, which otherwise takes the engine's own CPU and every other that it holds."""
        if not self.engine.containerd or self.engine.api < API_SAVE_PLATFORM:
            return None
        return "/".join(self.facts[key] for key in ("Os", "Architecture", "Variant") if self.facts.get(key))

    def for_cpu(self, arch: str) -> Copy:
        """An engine shows the image for its own CPU, and may hold one for `arch` under the same name."""
        if self.arch == arch or not self.engine.containerd or not self.engine.serves_other_cpus:
            return self
        return self.engine.copy_of(self.name, f"linux/{arch}") or self


def look(host: str, link: Link | None, names: Sequence[str]) -> tuple[Engine, dict[str, Copy]]:
    """An engine, and those of the named images that it holds, in one round trip."""
    answer = link.call("prepare.docker.images", names=list(names)) if link else docker.images(list(names), sudo=False)
    engine = engine_from(host, link, answer)
    return engine, _copies(engine, answer)


def _copies(engine: Engine, answer: dict[str, Any]) -> dict[str, Copy]:
    # The containerd store shows an image that lacks some of its layers, but with no architecture.
    whole = {name: facts for name, facts in answer["found"].items() if facts and facts.get("Architecture")}
    return {name: Copy(engine, name, facts) for name, facts in whole.items()}


def look_here(names: Sequence[str]) -> tuple[Engine | None, dict[str, Copy]]:
    """The controller needs no Docker."""
    try:
        return look(CONTROLLER, None, names)
    except (Failed, Refused):
        return None, {}


def engine_from(host: str, link: Link | None, answer: dict[str, Any]) -> Engine:
    _raise_problem(host, answer)
    api, containerd = tuple(answer.get("api", ())), answer.get("containerd", False)
    return Engine(host, link, answer["docker"], answer["arch"], api, containerd)


def _raise_problem(host: str, answer: dict[str, Any]) -> None:
    if "problem" not in answer:
        return
    evidence = answer.get("evidence", "")
    if answer.get("unsupported"):
        fix = "Install Docker Engine 18.09 or newer, or leave `image` out to run on the host itself."
        raise Refused(f"{host}: {answer['problem']}", evidence=evidence, fix=fix)
    if "permission denied" in evidence.lower():
        fix = "Add the user to the docker group, or let it run docker through sudo without a password."
    elif "reference" in evidence:
        fix = "Check the image's name."
    elif evidence:
        fix = "Start it: systemctl start docker"
    else:
        fix = "Install Docker, or leave `image` out to run on the host itself."
    raise Failed(f"{host}: {answer['problem']}", evidence=evidence, fix=fix)
