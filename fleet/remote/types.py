"""The shapes of what the controller and the hosts exchange and store.

Only the controller imports this file at run time. Host code imports it under TYPE_CHECKING, so it is never sent, and
Python 3.7 never sees it. JSON turns tuples into lists, so every sequence here is a list.
"""

from __future__ import annotations

from typing import Literal, TypedDict


class ProcessRef(TypedDict):
    """One process's place in the layout."""

    id: str  # ROLE.INSTANCE.RANK
    label: str  # for messages: the role alone if it has one process, and otherwise the id
    role: str
    kind: str
    instance: int
    rank: int
    host: str
    address: str
    port: int | None
    devices: list[int]


class Gate(TypedDict):
    """How to tell that a process is ready."""

    kind: Literal["http", "tcp", "log", "alive"]
    port: int | None
    target: str
    timeout: float


class _FirstPlace(TypedDict):
    docker: list[str]
    image: str | None
    options: list[str]
    existing: str | None
    python: str


class Place(_FirstPlace, total=False):
    """Where a process runs. Attempts that fleet 1.0 stored lack the keys below."""

    ranks: list[str]  # the processes that share its container
    caches: list[str]  # the variables of the compile caches to keep


class ContainerSettings(TypedDict):
    existing: str | None
    options: list[str]
    env: dict[str, str]


# The fingerprint: a change here, and only here, is a restart. One key has a space, so this cannot be a class.
Settings = TypedDict(
    "Settings",
    {
        "argv": "list[str]",
        "env": "dict[str, str]",
        "unset": "list[str]",
        "template": str,  # a digest of the user's own launch template
        "source": "list[str] | None",
        "python": str,
        "workdir": "str | None",
        "files": "dict[str, str]",
        "api key": str,  # a digest
        "shared": "dict[str, object]",  # what must agree with its peers
        "identity": "dict[str, str]",  # the image's digest and the forks' commits
        "container": ContainerSettings,
    },
)


class Behind(TypedDict):
    """What a proxy behind a gateway has besides."""

    slots: list[dict[str, str | int]]  # where it listens in each slot, as flags: host, port and perhaps more ports
    back_ends: dict[str, str]  # the instances that it sends requests to, each with its kind
    args: str  # its slot and those instances as flags. If empty, its script has them


class _FirstProcessSpec(ProcessRef):
    ports: list[int]
    hardware: str
    order: int  # of its role, in starting order
    retries: int
    gate: Gate
    milestones: list[list[str]]  # pairs of a stage and its pattern
    place: Place
    settings: Settings


class ProcessSpec(_FirstProcessSpec, total=False):
    """All that it takes to start a process again. It is stored with each attempt; fleet 1.0 lacks the keys below."""

    engine: str
    checkouts: dict[str, str]  # by fork, for `status`
    behind: Behind


class SshSettings(TypedDict, total=False):
    host: str
    port: int
    user: str
    key: str
    known_hosts: str
    jump: str
    password_env: str
    python: str


class HostEntry(TypedDict):
    address: str
    ssh: SshSettings


class Verify(TypedDict):
    """The request that proves a deployment."""

    path: str | None
    body: dict[str, object] | None  # the user's own JSON
    expect: str | None


class _DeploymentRecord(TypedDict):
    name: str
    owner: str
    serial: int  # of two records the higher is newer, whatever the clocks say
    time: float
    down: bool
    path: str | None
    inventory: str
    hosts: dict[str, HostEntry]
    processes: list[ProcessRef]
    front: str | None
    endpoint: str | None
    model: str | None
    verify: Verify | None
    api_key_env: str | None


class DeploymentRecord(_DeploymentRecord, total=False):
    """A deployment as launched."""

    here: str | None  # only in a host's copy: what `hosts` calls that host
    revision: int  # the stored revision that it launches. fleet 1.0 kept none
    drain: float  # with a gateway: the seconds that a replaced proxy gets to finish its requests


class Ending(TypedDict):
    """How and when an attempt ended."""

    how: Literal["exited", "stopped", "rebooted", "lost"]
    status: int | None
    ago: float | None  # seconds
    ran: float | None


ProcessState = Literal["starting", "ready", "failed", "stopped"]


class ProcessReport(TypedDict):
    """The latest attempt of a process, as its host sees it."""

    id: str
    attempt: int
    tries: int  # since it was last stopped on purpose
    state: ProcessState
    why: str
    ending: Ending | None
    alive: bool
    tidy: bool  # it was stopped, and nothing of it is left
    pid: int | None
    pids: list[int]
    devices: list[int]
    ports: list[int]
    age: float | None
    owner: str | None
    spec: ProcessSpec | None  # None if its record is damaged
    route: str | None  # of a gateway: the proxy that it sends requests to


class ClaimRequest(TypedDict):
    name: str  # of its deployment
    owner: str
    process: str
    address: str
    devices: list[int]
    ports: list[int]


class Claim(ClaimRequest):
    """The chips and ports that a running process holds."""

    uid: int
    age: float


class Survey(TypedDict):
    """What one host knows of a deployment."""

    machine_id: str | None  # the same for two host names that lead to one machine and account
    deployment: DeploymentRecord | None
    processes: list[ProcessReport]
    claims: list[Claim]  # of other deployments


class LockHolder(TypedDict, total=False):
    """Who holds a deployment's lock. Only `age` is there if the holder could not write its name."""

    who: str
    run: str  # new for each command
    time: float
    age: float


class AttemptRecord(TypedDict, total=False):
    """attempt.json. It is empty if the file is damaged, and fleet 1.0 did not store the last three keys."""

    spec: ProcessSpec
    owner: str
    boot: str
    time: float
    monotonic: float
    start_id: str
    tries: int


class Program(TypedDict):
    """Code of fleet's that runs from an attempt's folder."""

    main: str  # the module that has main()
    modules: dict[str, str]


class StartResult(TypedDict, total=False):
    """Has one of the two keys."""

    attempt: int
    in_the_way: Claim


class Revisable(TypedDict):
    """The part of a ProcessSpec that can change without a restart."""

    label: str
    host: str
    order: int
    retries: int
    gate: Gate
    milestones: list[list[str]]


Verdict = Literal["ready", "closed", "slow", "unhealthy", "foreign"]


class Readiness(TypedDict):
    """How far a starting process has come."""

    verdict: Verdict
    why: str
    stage: str
    percent: float | None
    ending: Ending | None  # set in the last report, once the process has ended


class HttpPart(TypedDict, total=False):
    """A piece of a reply as it arrives: the status, then the data, and perhaps an error."""

    status: int
    data: bytes
    error: str
    timeout: bool


class HttpReply(TypedDict):
    status: int | None
    body: bytes
    error: str | None
    timeout: bool


class LogCursor(TypedDict):
    attempt: int
    offset: int


class LogLocation(TypedDict):
    cursor: LogCursor | None  # None if there is no such attempt
    kept: list[int]  # the numbers of the attempts that there are


class LogChunk(TypedDict):
    id: str  # of the process
    data: bytes  # whole lines
    cursor: LogCursor  # where to go on after them


class LogMatches(TypedDict):
    offset: int  # where to go on
    lines: dict[str, bytes]  # by the name of the pattern


class Callback(TypedDict, total=False):
    """First the address for decode to call, and then what it posted there."""

    url: str
    params: object


class PidNotes(TypedDict):
    """pids.json."""

    pids: dict[str, float | None]  # when each was found gone, after which its number may be reused. None: not yet
    containers: list[str]
