"""Which processes get the forks, and the variables that they are built with."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from fleet.events import Event
from fleet.plan.hardware import HARDWARE
from fleet.plan.hardware.ascend import Ascend
from fleet.plan.model import Plan, Process
from fleet.prepare.container import bind
from fleet.prepare.install.advice import advice_for
from fleet.prepare.install.packages import Package, wheel_folder
from fleet.prepare.job import Job
from fleet.prepare.preparation import Preparation
from fleet.prepare.progress import Progress
from fleet.prepare.runtime import job_interpreter, parties_beside
from fleet.prepare.staging import stage
from fleet.prepare.trees import Tree, key_of
from fleet.remote.prepare import staged
from fleet.remote.prepare.types import Files, Step

_STAGED_INSIDE = "/var/tmp/fleet-staged"
_SHAPES_THE_BUILD = re.compile(
    r"SOC_VERSION|COMPILE_CUSTOM_KERNELS|VLLM_TARGET_DEVICE|CMAKE_\w+|(C|CXX)_COMPILER|CC|CXX|(C|CXX|LD)FLAGS"
)
# These are in no image's key, so a change to one builds nothing.
_HELPS_THE_BUILD = re.compile(
    r"PIP_\w+|MAX_JOBS|PATH|LD_LIBRARY_PATH|TORCH_DEVICE_BACKEND_AUTOLOAD|SSL_CERT_FILE|(?i:(https?|no)_proxy)"
)


def install_targets(plan: Plan) -> list[tuple[Process, Process]]:
    """Each process that gets the forks, with the engine that they are built for.

    A process is skipped if no engine uses its image or its environment.
    """
    processes = [process for process in plan.processes if process.engine != "gateway"]
    engines = [process for process in processes if process.kind not in ("helper", "proxy")] or processes
    found = []
    for process in processes:
        alike = [engine for engine in engines if _environment(engine) == _environment(process)]
        if alike:
            # The process itself if it is an engine, or else an engine on its host, or else the first.
            nearest = min(alike, key=lambda engine: (engine is not process, engine.host != process.host))
            found.append((process, nearest))
    return found


def _environment(process: Process) -> tuple[object, ...]:
    existing = process.existing_container
    if process.image and not existing:
        return (process.image, process.python)
    return (existing, process.python, process.source, process.hardware)


def build_variables(engine: Process) -> dict[str, str]:
    """An image's own SOC_VERSION is for the chip that it was made for, which may not be the host's."""
    variables = dict(engine.build_env)
    for name, value in engine.env.items():
        if value is not None and (_shapes_the_build(name, engine) or _HELPS_THE_BUILD.fullmatch(name)):
            variables[name] = value
    return variables


def settings_of(engine: Process) -> str:
    return key_of({name: value for name, value in build_variables(engine).items() if _shapes_the_build(name, engine)})


def _shapes_the_build(name: str, engine: Process) -> bool:
    return name in engine.build_env or bool(_SHAPES_THE_BUILD.fullmatch(name))


@dataclass
class Recipe:
    """The forks, and how a job gets at them."""

    preparation: Preparation
    packages: list[Package]
    wheels: Tree | None = None
    _staged: dict[tuple[str, str | None], str] = field(default_factory=dict)  # the folder, by host and container

    def fetch(self) -> None:
        if self.wheels is None:
            for package in self.packages:
                package.fetch(self.preparation.emit)
            self.wheels = wheel_folder(self.preparation.plan.inventory.pip.wheels)
            self._warn_of_untagged_vllm()

    def stage(self, processes: Iterable[Process]) -> None:
        """Bring the trees that have been fetched to where these processes' jobs will read them."""
        preparation = self.preparation
        trees = [tree for tree in [*(package.tree for package in self.packages), self.wheels] if tree and tree.files]
        waiting = {(one.host, one.existing_container): one for one in processes}
        while trees and (left := [place for place in waiting if place not in self._staged]):
            places = {place[0]: place for place in left}  # a transfer has one target on each host
            with ExitStack() as stack:
                parties = parties_beside(stack, preparation, [waiting[place] for place in places.values()])
                folders = stage(trees, preparation.plan.name, parties, "the forks", preparation.emit)
            self._staged.update({places[host]: folder for host, folder in folders.items()})

    def _warn_of_untagged_vllm(self) -> None:
        untagged = [
            each for each in self.packages if each.name == "vllm" and each.kind == "tree" and not each.release[0]
        ]
        on_ascend = [
            engine
            for _, engine in install_targets(self.preparation.plan)
            if isinstance(HARDWARE[engine.hardware], Ascend)
        ]
        if untagged and not all(engine.env.get("VLLM_VERSION") for engine in on_ascend):
            text = (
                f"install.vllm has no release tag, so its version will be {untagged[0].release[1]}, and vllm-ascend "
                "chooses its code by that version. If the fork is of a release, name that in env.VLLM_VERSION."
            )
            self.preparation.emit(Event("warning", "vllm", text))

    def steps(self, engine: Process) -> list[Step]:
        """Call `fetch` first."""
        return [package.step(settings_of(engine), engine.hardware) for package in self.packages]

    def step_ids(self, engine: Process) -> dict[str, str]:
        return {package.name: package.step_id(settings_of(engine)) for package in self.packages}

    @property
    def wheel_files(self) -> Files:
        return self.wheels.files if self.wheels else {}

    @property
    def host_paths(self) -> list[str]:
        return [package.entry.pip for package in self.packages if package.entry.pip and package.entry.pip[0] == "/"]

    def job(self, process: Process, engine: Process, image: str | None = None, options: Sequence[str] = ()) -> Job:
        """A job that runs pip: in a new container of `image`, or else in the process's live environment."""
        pip, variables = self.preparation.plan.inventory.pip, build_variables(engine)
        env = {"PIP_INDEX_URL": pip.index or "", "PIP_EXTRA_INDEX_URL": " ".join(pip.extra_index)}
        env.update({name: value for name, value in variables.items() if "$" not in value})
        if pip.wheels and not (env["PIP_INDEX_URL"] or env["PIP_EXTRA_INDEX_URL"]):
            env.setdefault("PIP_NO_INDEX", "1")
        if image:  # a build sees only its own variables; the script expands those that name others
            process = replace(process, env={n: v for n, v in variables.items() if "$" in v})
        if folder := self._staged.get((process.host, process.existing_container)):
            env[staged.FOLDER] = _STAGED_INSIDE if image else folder
            options = [*options, bind(folder, _STAGED_INSIDE, read_only=True)]
        env = {name: value for name, value in env.items() if value}
        return Job(
            self.preparation.pool.link(process.host),
            job_interpreter(self.preparation, process, image, options),
            Progress(self.preparation.emit, "install", process.host),
            env,
            advice_for=lambda log: advice_for(log, env),
        )
