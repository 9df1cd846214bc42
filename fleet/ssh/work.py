"""What each function of fleet/remote is doing, in the user's words, and how long it may be quiet."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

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
    "lifecycle.control": Work("using fleet's records in /var/tmp"),
    "lifecycle.control.start": Work("starting a process", SLOW_SECONDS, _HUNG_EITHER),
    "lifecycle.control.stop": Work("stopping", SLOW_SECONDS, _HUNG_EITHER, shows="process"),
    "lifecycle.control.survey": Work("looking at the processes and their records in /var/tmp", fix=_HUNG_EITHER),
    "lifecycle.claims": Work("using fleet's locks in /var/tmp"),
    "builtin.commands": Work("running the task's command", None),
    "prepare.docker": Work("waiting for Docker", SLOW_SECONDS, _HUNG_DOCKER),
    "prepare.docker.follow": Work("waiting for Docker", None, _HUNG_DOCKER, expects_output=True),
    "prepare.docker.inspect_containers": Work("waiting for Docker", fix=_HUNG_DOCKER),
    "prepare.docker.inspect_daemon": Work("waiting for Docker", fix=_HUNG_DOCKER),
    "prepare.docker.inspect_images": Work("waiting for Docker", fix=_HUNG_DOCKER),
    "prepare.docker.save": Work("running docker save", None, _HUNG_DOCKER, expects_output=True),
    "prepare.docker.saved_members": Work("running docker save", None, _HUNG_DOCKER, expects_output=True),
    "builtin.edits": Work("editing the task's file", fix=_HUNG_FILE),
    "builtin.files": Work("working on the task's files", None, _HUNG_FILE),  # a tree may have any size
    "builtin.files.append": Work("writing the task's file", SLOW_SECONDS, _HUNG_FILE),
    "builtin.files.read": Work("reading the task's file", SLOW_SECONDS, _HUNG_FILE),
    "checks.inspect_host": Work("looking at its chips, ports and network", SLOW_SECONDS),
    "checks.inspect_host.remember": Work("using fleet's records in /var/tmp"),
    "checks.inspect_host.remembered": Work("using fleet's records in /var/tmp"),
    "checks.inspect_model": Work("reading the model's files in", fix=_HUNG_FILE, shows="path"),
    "prepare.installs": Work("looking at what is installed", SLOW_SECONDS),
    "prepare.installs.record_and_prune": Work("removing old images", None, _HUNG_DOCKER),
    "logs.kv_proof": Work("reading the logs of", shows="process"),
    "logs.reader": Work("reading the logs of", shows="process"),
    "logs.reader.cann_logs": Work("collecting CANN's logs of", SLOW_SECONDS, _HUNG_EITHER, shows="process"),
    "logs.reader.file": Work("reading", fix=_HUNG_FILE, shows="path"),
    "logs.reader.read": Work("reading logs in /var/tmp"),
    "prepare.mounts": Work("looking at the paths to mount", shows="models"),
    "logs.oom": Work("looking for out-of-memory kills of", shows="process"),
    "builtin.uri.find_match": Work("looking at the task's port or file", SLOW_SECONDS),
    "builtin.uri.request": Work("waiting for the answer to the task's request", None),
    "lifecycle.readiness.request": Work("waiting for an answer from", fix=_HUNG_EITHER, shows="process"),
    "lifecycle.readiness.watch": Work("reading the log of", None, shows="process"),  # its caller has a deadline
    "builtin.system": Work("gathering facts"),
    "prepare.tuning": Work("reading or changing kernel settings"),
    "lifecycle.exec.command": Work("entering the environment of", fix=_HUNG_EITHER, shows="process"),
    "lifecycle.exec.run": Work("running the command beside", None, shows="process", expects_output=True),
    "prepare.weights": Work("looking at the weights in", fix=_HUNG_FILE, shows="path"),
    "prepare.weights.login": Work("reading its saved login to the hub"),
    "prepare.weights.user": Work("looking up its user"),
}


def work_of(called: Any, arguments: Mapping[str, Any]) -> Work:
    """The work that a call of "module.function" stands for. Its own `timeout` runs out before fleet's limit."""
    function = called if isinstance(called, str) else f"{called.__module__}.{called.__name__}"
    function = function.removeprefix("fleet.remote.")
    module, timeout = function.rpartition(".")[0], arguments.get("timeout")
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
    program = " ".join(names[:2] if names[:1] == ["docker"] else names[:1])
    limit = None if timeout is None else timeout + QUICK_SECONDS
    return Work(f"running {plain(program)}", limit, _HUNG_EITHER, expects_output=True)
