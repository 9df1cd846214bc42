"""The shapes of what the controller and the hosts exchange and store while hosts are prepared.

Host code imports this file only under TYPE_CHECKING, so it is never sent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, final

Files = Mapping[str, Sequence[str]]  # by path: its mode ("file", "program" or "link") and its hash


class ImageConfig(TypedDict, total=False):
    """The keys of an image's config that fleet reads by name. Docker sends more."""

    Cmd: list[str] | None
    Entrypoint: list[str] | None
    Labels: dict[str, str] | None
    User: str


class RootFS(TypedDict, total=False):
    Layers: list[str] | None


class ImageFacts(TypedDict, total=False):
    """The part of `docker image inspect` that fleet reads. Which keys are there depends on Docker's version."""

    Id: str
    Created: str
    Parent: str
    RepoDigests: list[str] | None
    Os: str
    Architecture: str
    Variant: str
    Config: ImageConfig | None
    RootFS: RootFS


class ContainerState(TypedDict):
    Status: str


class ContainerFacts(TypedDict):
    """The part of `docker container inspect` that fleet reads."""

    Id: str
    State: ContainerState


class DockerVersion(TypedDict, total=False):
    """The client's or the server's half of `docker version`."""

    Version: str
    ApiVersion: str
    Arch: str
    Components: list[dict[str, str]] | None


class DockerInfo(TypedDict, total=False):
    """The part of `docker info` that fleet reads."""

    DriverStatus: list[list[str]] | None
    DockerRootDir: str
    Containerd: dict[str, str] | None


@final
class DockerProblem(TypedDict):
    """Why Docker cannot be used."""

    problem: str
    evidence: str
    unsupported: bool  # it works, but it is too old or is another program


@final
class Images(TypedDict):
    docker: list[str]  # the words that reach Docker, which may start with sudo
    found: dict[str, ImageFacts | None]


@final
class Containers(TypedDict):
    docker: list[str]
    found: dict[str, ContainerFacts | None]


@final
class Daemon(TypedDict):
    """A Docker daemon, and the images that it was asked about."""

    images: Images
    arch: str
    api: list[int]  # the older of the client's and the server's
    containerd: bool  # it has the containerd image store


class Room(TypedDict):
    held: int  # how many of the wanted layers, from the bottom up, are there already
    folder: str  # where images are kept
    free: int | None  # bytes


class Member(TypedDict):
    """A file in a `docker save` archive."""

    name: str
    size: int
    unpacked: int  # its size once unpacked is at least this
    document: bytes  # its content, if that is JSON


class Mountable(TypedDict):
    """What a host has to give a container."""

    present: list[str]  # the paths that exist, of those asked for
    models: dict[str, dict[str, str]]  # by model: the folders to mount, inside -> outside
    caches: dict[str, str]  # by hub: the user's download cache


class Requested(TypedDict):
    """What one deployment asks of one kernel knob. It is stored."""

    value: str | None  # None: no longer wanted, but perhaps not yet restored
    since: float  # of two requests for different values, the earlier one wins


class OriginalValue(TypedDict):
    was: str | None  # None if the file could not be read
    ours: str  # the value that fleet wrote


class Original(TypedDict):
    """What to put back for one knob. It is stored."""

    files: dict[str, OriginalValue]


class TuningStep(TypedDict):
    knob: str
    value: str | None  # None puts the original back
    files: list[str]


class TuningOutcome(TypedDict):
    steps: list[TuningStep]
    warnings: list[str]


class TuningNeeded(TuningOutcome):
    """The steps that are still to be taken."""

    uid: int  # of the account that asked
    needs_root: bool


class Note(TypedDict, total=False):
    """What a job tells the controller. It has the keys of one line."""

    stage: str
    log: bytes  # whole lines of a command's output
    downloaded: int  # bytes


class CopyMark(TypedDict):
    """.fleet-copy.json, in a model's folder that is copied from another."""

    source: str
    stamps: str  # a hash of the source's names, sizes and times at the last whole copy; empty before the first
    version: str  # it changes with the files' content, and not with their times
    known: list[str]  # the files that came from this source or were found equal to it, and so may be mended
    put: list[str]  # the files that fleet made, and so may be removed
    is_changing: bool


class CopiedFolder(TypedDict):
    mark: CopyMark | None
    stamps: dict[str, tuple[int, int]]  # by name: size and time


class Staged(TypedDict):
    folder: str
    lacking: list[str]  # hashes


class _Step(TypedDict):
    name: str
    id: str


class PinStep(_Step):
    kind: Literal["pin"]
    requirement: str


class WheelStep(_Step):
    kind: Literal["wheel"]
    files: Files


class TreeStep(_Step):
    kind: Literal["tree"]
    files: Files
    version: str
    native: str  # it changes only when the tree has to be compiled again
    project: str  # the folder in the tree that pip builds
    pyproject: str | None  # a file in that folder that takes the place of pyproject.toml


Step = PinStep | WheelStep | TreeStep  # one entry of `install`


class PreparedStep(_Step):
    """What a live environment keeps of a step, between building and installing it."""

    kind: str
    native: str | None


class LiveEnvironment(TypedDict):
    missing: list[str]  # the steps that it lacks, by name
    sources: str  # the folder with a copy of each installed tree


class InstallRecord(TypedDict):
    """What one deployment has installed on a host."""

    pins: dict[str, str]  # commits, by a hash of the repository and the ref
    images: list[str]  # oldest first
    current: list[str]


class Installs(InstallRecord):
    stamps: dict[str, str]  # by path, for each wheel or tree that was asked about and is there


class WeightsFolder(TypedDict):
    whole: bool
    source: str | None  # as fleet's mark says
    revision: str | None
    commits: list[str]  # as huggingface_hub noted beside the files


class HubLogin(TypedDict):
    endpoint: str
    exported: str  # the token in a variable
    saved: str  # the token in a file


class SyntaxMistake(TypedDict):
    path: str  # in its tree
    line: int
    message: str
