"""The `container` task: what `docker run` gives each process follows from the hardware and from what the host has."""

from __future__ import annotations

import csv
import glob
import io
import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from fleet.errors import Failed, Refused
from fleet.events import Event
from fleet.inventory import Container
from fleet.plan.hardware import HARDWARE
from fleet.plan.hardware.base import ContainerNeeds
from fleet.plan.model import Process
from fleet.prepare.image.daemon import docker_error
from fleet.prepare.preparation import Preparation, Prepared, Runtime, Sharing, runs_in_image
from fleet.remote.prepare import docker, mounts

if TYPE_CHECKING:
    from fleet.remote.prepare.types import Mountable

SHM_SIZE = "16g"  # a limit, not a reservation
HUB_CACHES = ("huggingface", "modelscope")


def prepare_containers(preparation: Preparation) -> Prepared | None:
    """None if no process runs in a container."""
    processes = [process for process in preparation.plan.processes if runs_in_image(process)]
    runtimes = {**inspect_existing(preparation), **fit_containers(preparation, processes)}
    return Prepared(runtimes) if runtimes else None


def fit_containers(preparation: Preparation, processes: Sequence[Process]) -> dict[str, Runtime]:
    """These processes' runtimes, with the container's part filled in."""

    def fit(host: str) -> dict[str, Runtime]:
        here = [process for process in processes if process.host == host]
        hardware = HARDWARE[here[0].hardware]
        needs = hardware.container
        asked = [mount.split(":")[0] for process in here for mount in _settings(process).mounts if mount[0] == "/"]
        models = [path for process in here for path in _models(process)]
        found = preparation.pool.link(host).call(
            mounts.find_mountable,
            patterns=[*filter(None, [hardware.device_nodes]), *needs.controls, *needs.mounts, *map(glob.escape, asked)],
            models=[path for path in models if path[0] == "/"],
            caches=list(HUB_CACHES) if any(path[0] != "/" for path in models) else [],
            create=not preparation.dry_run,
        )
        for path in sorted(set(asked) - set(found["present"])):
            preparation.emit(
                Event("warning", "container", f"{host} has no {path}, so Docker will mount an empty folder", host)
            )
        runtimes = {}
        for process in here:
            runtime = preparation.runtime(process)
            options, variables = options_for(process, found)
            runtimes[process.id] = replace(
                runtime,
                options=options,
                env={**runtime.env, **variables},
                sharing=sharing_for(process, here, found),
                caches=caches_for(process),
            )
        return runtimes

    return _on_their_hosts(preparation, processes, fit)


def _on_their_hosts(
    preparation: Preparation, processes: Sequence[Process], work: Callable[[str], dict[str, Runtime]]
) -> dict[str, Runtime]:
    by_host = preparation.pool.all(list(dict.fromkeys(process.host for process in processes)), work)
    return {process: runtime for runtimes in by_host.values() for process, runtime in runtimes.items()}


def sharing_for(process: Process, neighbours: Sequence[Process], found: Mountable) -> Sharing | None:
    """The container that a rank shares with its instance's other ranks on the host, or None if it has its own.

    Those ranks must all see the same chips, and the driver gives a chip to only one container.
    vllm-ascend divides the CPU cores by the chips that it sees, so ranks in separate containers bind the same cores.
    """
    instance = (process.role, process.instance)
    ranks = [other for other in neighbours if (other.role, other.instance) == instance and other.devices]
    if len(ranks) < 2 or not process.devices or not HARDWARE[process.hardware].container.exclusive:
        return None
    options, variables = options_for(process, found, sorted({chip for rank in ranks for chip in rank.devices}))
    return Sharing([rank.id for rank in ranks], options, variables)


def caches_for(process: Process) -> list[str]:
    """The compile caches that fleet keeps for an engine: those that the user's own mounts do not keep."""
    if process.kind in ("proxy", "helper"):
        return []
    mounted = mount_table(_settings(process))
    return [
        name for name, path in process.compile_caches.items() if not any(within(path, folder) for folder in mounted)
    ]


def options_for(process: Process, found: Mountable, shared: Sequence[int] = ()) -> tuple[list[str], dict[str, str]]:
    """The options of `docker run`, and the variables that have to differ inside.

    `shared` is all the chips of a container that holds other ranks too.
    """
    container, present = _settings(process), sorted(set(found["present"]))
    # A proxy has no chips, but imports the engine, which loads the driver's libraries.
    needs = HARDWARE[process.hardware].container if process.devices or process.kind != "helper" else ContainerNeeds()
    options = [f"--publish={port}" for port in container.ports]
    if not options and not any(re.match(r"--net(work)?(=|$)", word) for word in container.args):
        options.append("--network=host")
    options.append(f"--shm-size={container.shm_size or SHM_SIZE}")
    if container.privileged:
        options.append("--privileged")
    devices, variables = _devices(process, needs, present, shared) if process.devices else ([], {})
    options += [f"--device={device}" for device in dict.fromkeys([*devices, *container.devices])]

    binds = {path: path for path in needs.mounts if path in present}
    for path in _models(process):
        if path[0] != "/":  # It names a model on a hub, which the engine downloads into its cache.
            binds.update({f"/root/.cache/{name}": folder for name, folder in found["caches"].items()})
        else:
            binds.update(found["models"].get(path, {}))
    taken = list(mount_table(container))
    for inside, outside in sorted(binds.items()):
        if not any(within(inside, other) for other in taken):
            writable = inside in needs.writable or outside in found["caches"].values()
            options.append(bind(outside, inside, read_only=not writable))
            taken.append(inside)
    return [*options, *user_mounts(process), *container.args], variables


def _devices(
    process: Process, needs: ContainerNeeds, present: Sequence[str], shared: Sequence[int]
) -> tuple[list[str], dict[str, str]]:
    """The device files to pass in, and the variables that give the process's chips their numbers inside."""
    container = _settings(process)
    controls = [path for path in present if path in needs.controls]
    hardware = HARDWARE[process.hardware]
    nodes = [path for path in present if fnmatchcase(path, hardware.device_nodes)]
    chips = sorted(nodes, key=lambda path: (len(path), path))  # by number, so that 10 comes after 9
    if not needs.exclusive or container.privileged or "--privileged" in container.args:
        return [*chips, *controls], {}
    # Pass in only our own chips, so that colleagues can use the others.
    own = [chips[number] for number in process.devices if number < len(chips)]
    taken = [chips[number] for number in shared if number < len(chips)] or own
    devices = [*taken, *controls]
    if len(own) < len(process.devices):  # The host lacks some of them, which the checks report.
        return devices, {}
    # Inside, the driver numbers the chips that it sees from 0. That includes those in container.devices.
    added = [device.split(":")[0] for device in container.devices]
    seen = [path for path in chips if path in taken or path in added]
    numbers = [seen.index(path) for path in own]
    # A rank in a shared container always gets the variables, to replace the numbers that it would have alone.
    if not shared and numbers == list(process.devices):
        return devices, {}
    return devices, dict.fromkeys(hardware.visible, ",".join(map(str, numbers)))


def _settings(process: Process) -> Container:
    return process.container or Container()


def _models(process: Process) -> list[str]:
    paths = (process.model.path, process.model.draft) if process.model and process.kind != "proxy" else ()
    return [posixpath.normpath(path) for path in paths if path]


def within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _mount_parts(mount: str) -> list[str]:
    """[outside, inside, options...] of one of the user's mounts. A path alone is the same on both sides."""
    parts = mount.split(":")
    names_inside = len(parts) > 1 and parts[1].startswith("/")
    return parts if names_inside else [parts[0], *parts]


def mount_table(container: Container) -> dict[str, str]:
    """The user's own mounts, inside -> outside."""
    return {posixpath.normpath(inside): outside for outside, inside, *_ in map(_mount_parts, container.mounts)}


def user_mounts(process: Process) -> list[str]:
    return ["--volume=" + ":".join(_mount_parts(mount)) for mount in _settings(process).mounts]


def outside_path(process: Process, path: str) -> str:
    """Where the host keeps what the engine sees at this path."""
    table = mount_table(_settings(process))
    inside = max((folder for folder in table if within(path, folder)), key=len, default=None)
    return path if inside is None else posixpath.normpath(f"{table[inside]}/{path[len(inside) :]}")


def bind(outside: str, inside: str | None = None, read_only: bool = False) -> str:
    """A --mount option. Unlike --volume, it never creates a missing path, and it takes a path with a colon."""
    row = io.StringIO()
    fields = ["type=bind", f"source={outside}", f"target={inside or outside}"]
    if read_only:
        fields.append("readonly")
    csv.writer(row, lineterminator="").writerow(fields)
    return f"--mount={row.getvalue()}"


def inspect_existing(preparation: Preparation) -> dict[str, Runtime]:
    """The runtimes of the processes in the user's own containers. It fails unless each of those is running."""
    processes = [process for process in preparation.plan.processes if process.existing_container]

    def inspect(host: str) -> dict[str, Runtime]:
        here = [(process, name) for process in preparation.plan.on(host) if (name := process.existing_container)]
        link = preparation.pool.link(host)
        answer = link.call(docker.inspect_containers, names=sorted({name for _, name in here}))
        if "problem" in answer:
            raise docker_error(host, answer)
        runtimes = {}
        for process, name in here:
            facts = answer["found"][name]
            if facts is None:
                raise Failed(f"{host} has no container named {name}", fix="Create it, or correct container.existing.")
            if (status := facts["State"]["Status"]) != "running":
                verb = "unpause" if status == "paused" else "start"
                raise Refused(
                    f"{host}: container {name} is {status}", fix=f"It is yours to start: docker {verb} {name}"
                )
            runtime = preparation.runtime(process)
            identity = {"image": facts["Id"], **runtime.identity}
            runtimes[process.id] = replace(
                runtime, docker=answer["docker"], identity=identity, container_id=facts["Id"]
            )
        return runtimes

    return _on_their_hosts(preparation, processes, inspect)
