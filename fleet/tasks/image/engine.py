"""A Docker engine, on a host or on the controller, and the images that it holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fleet.errors import Failed
from fleet.remote import docker, layers
from fleet.tasks.progress import Progress

if TYPE_CHECKING:
    from fleet.ssh import Link

CONTROLLER = "the controller"
FREE_SOME_SPACE = "Free some space (`docker system df` shows what Docker holds), then run it again."


def fix_for(output: str) -> str:
    return FREE_SOME_SPACE if "no space left" in output.lower() else ""


@dataclass(frozen=True)
class Engine:
    host: str
    link: Link | None  # None on the controller
    docker: list[str]
    arch: str

    def call(self, function: str, **arguments: Any) -> Any:
        if self.link is None:
            return getattr(docker, function)(**arguments)
        return self.link.call(f"docker.{function}", **arguments)

    def stream(self, function: str, **arguments: Any) -> Iterator[Any]:
        if self.link is None:
            items = getattr(docker, function)(**arguments)
        else:
            items = self.link.stream(f"docker.{function}", **arguments)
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

    def copy_of(self, name: str) -> Copy | None:
        return look(self.host, self.link, [name])[1].get(name)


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
    def pulled(self) -> bool:
        return bool(self.facts.get("RepoDigests"))


def look(host: str, link: Link | None, names: Sequence[str]) -> tuple[Engine, dict[str, Copy]]:
    """An engine, and those of the named images that it holds, in one round trip."""
    if link is None:
        answer = docker.inspect("image", list(names), sudo=False)
    else:
        answer = link.call("docker.inspect", kind="image", names=list(names))
    engine = engine_from(host, link, answer)
    return engine, {name: Copy(engine, name, facts) for name, facts in answer["found"].items() if facts}


def look_here(names: Sequence[str]) -> tuple[Engine | None, dict[str, Copy]]:
    """The controller needs no Docker."""
    try:
        return look(CONTROLLER, None, names)
    except Failed:
        return None, {}


def engine_from(host: str, link: Link | None, answer: dict[str, Any]) -> Engine:
    if "problem" not in answer:
        return Engine(host, link, answer["docker"], answer["arch"])
    evidence = answer.get("evidence", "")
    if "permission denied" in evidence.lower():
        fix = "Add the user to the docker group, or let it run docker through sudo without a password."
    elif "reference" in evidence:
        fix = "Check the image's name."
    elif evidence:
        fix = "Start it: systemctl start docker"
    else:
        fix = "Install Docker, or leave `image` out to run on the host itself."
    raise Failed(f"{host}: {answer['problem']}", evidence=evidence, fix=fix)
