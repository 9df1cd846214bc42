"""What each function of fleet/remote is doing, in the user's words, and how long it may be quiet."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fleet.remote.containers import is_run_command
from fleet.text import duration, plain

QUICK_SECONDS = 90
SLOW_SECONDS = 360  # for a function that runs tools with timeouts of their own, which must come first

_HUNG_DISK = "A file system there may be hung, as NFS is when its server is away. See whether `df` answers on the host."
_HUNG_FILE = "Its file system may be hung, as NFS is when its server is away. See whether it can be read on the host."
_HUNG_DOCKER = "Docker may be hung. See whether `docker ps` answers on the host."
_HUNG_EITHER = "Docker or a file system may be hung. See whether `docker ps` and `df` answer on the host."


@dataclass(frozen=True)
class Work:
    doing: str  # completes "HOST: still ..." and "HOST: gave up ..."
    limit: float | None = QUICK_SECONDS  # seconds of quiet before fleet gives up; None for never
    fix: str = _HUNG_DISK
    shows: str = ""  # the one argument that follows `doing`. Any other may hold a secret or a script
    expects_output: bool = False  # or else a stream that is only idle, as for `logs -f`, does not count as quiet

    def given_up(self, seconds: float) -> str:
        return f"gave up {self.doing} after {duration(seconds)} with no answer"

    @property
    def advice(self) -> str:
        return f"{self.fix}\nThen run the command again."


# By function, or else by module. What is not listed is taken to be quick.
# A playbook's tasks show no argument, since they may have no_log.
WORK = {
    "attempts": Work("using fleet's records in /var/tmp"),
    "attempts.start": Work("starting a process", SLOW_SECONDS, _HUNG_EITHER),
    "attempts.stop": Work("stopping", SLOW_SECONDS, _HUNG_EITHER, shows="process"),
    "attempts.survey": Work("looking at the processes and their records in /var/tmp", fix=_HUNG_EITHER),
    "claims": Work("using fleet's locks in /var/tmp"),
    "commands": Work("running the task's command", None),
    "docker": Work("waiting for Docker", SLOW_SECONDS, _HUNG_DOCKER),
    "docker.follow": Work("waiting for Docker", None, _HUNG_DOCKER, expects_output=True),
    "docker.images": Work("waiting for Docker", fix=_HUNG_DOCKER),
    "docker.inspect": Work("waiting for Docker", fix=_HUNG_DOCKER),
    "docker.save": Work("running docker save", None, _HUNG_DOCKER, expects_output=True),
    "docker.saved_members": Work("running docker save", None, _HUNG_DOCKER, expects_output=True),
    "edits": Work("editing the task's file", fix=_HUNG_FILE),
    "files": Work("working on the task's files", None, _HUNG_FILE),  # a tree to delete or hash may have any size
    "files.append": Work("writing the task's file", SLOW_SECONDS, _HUNG_FILE),
    "files.read": Work("reading the task's file", SLOW_SECONDS, _HUNG_FILE),
    "inspect_host": Work("looking at its chips, ports and network", SLOW_SECONDS),
    "inspect_host.remember": Work("using fleet's records in /var/tmp"),
    "inspect_host.remembered": Work("using fleet's records in /var/tmp"),
    "inspect_model": Work("reading the model's files in", fix=_HUNG_FILE, shows="path"),
    "installs": Work("looking at what is installed", SLOW_SECONDS),
    "installs.settle": Work("removing old images", None, _HUNG_DOCKER),
    "kv_proof": Work("reading the logs of", shows="process"),
    "logs": Work("reading the logs of", shows="process"),
    "logs.cann_logs": Work("collecting CANN's logs of", SLOW_SECONDS, _HUNG_EITHER, shows="process"),
    "logs.file": Work("reading", fix=_HUNG_FILE, shows="path"),
    "logs.read": Work("reading logs in /var/tmp"),
    "mounts": Work("looking at the paths to mount", shows="models"),
    "oom": Work("looking for out-of-memory kills of", shows="process"),
    "probes.look": Work("looking at the task's port or file", SLOW_SECONDS),
    "probes.request": Work("waiting for the answer to the task's request", None),
    "readiness.request": Work("waiting for an answer from", fix=_HUNG_EITHER, shows="process"),
    "readiness.watch": Work("reading the log of", None, shows="process"),  # its caller has a deadline
    "system": Work("gathering facts"),
    "tuning": Work("reading or changing kernel settings"),
    "visits.command": Work("entering the environment of", fix=_HUNG_EITHER, shows="process"),
    "visits.run": Work("running the command beside", None, shows="process", expects_output=True),
    "weights": Work("looking at the weights in", fix=_HUNG_FILE, shows="path"),
    "weights.login": Work("reading its saved login to the hub"),
    "weights.user": Work("looking up its user"),
}


def work_of(function: str, arguments: Mapping[str, Any]) -> Work:
    """The work that a call of "module.function" stands for. Its own `timeout` runs out before fleet's limit."""
    module, timeout = function.partition(".")[0], arguments.get("timeout")
    if module == "shell" and "argv" in arguments:
        return command(arguments["argv"], timeout)
    work = WORK.get(function) or WORK.get(module) or Work(f"running {function}")
    if timeout and work.limit:
        work = replace(work, limit=timeout + work.limit)
    if shown := arguments.get(work.shows):
        subject = ", ".join(shown) if isinstance(shown, list) else str(shown)
        work = replace(work, doing=f"{work.doing} {plain(subject)}")
    return work


def command(argv: Sequence[str], timeout: float | None = None) -> Work:
    """A command goes by its program's name alone, and Docker's by its verb too."""
    names = [posixpath.basename(word) for word in argv[:4]]
    if names[:3] == ["sudo", "-n", "docker"]:
        names = names[2:]
    if is_run_command(argv):
        names = ["docker", "run"]
    program = " ".join(names[:2] if names[:1] == ["docker"] else names[:1])
    limit = None if timeout is None else timeout + QUICK_SECONDS
    return Work(f"running {plain(program)}", limit, _HUNG_EITHER, expects_output=True)
