"""Runs a function of fleet/remote in an engine's own interpreter, and answers what it asks. See remote/job.py."""

from __future__ import annotations

import json
import re
import shlex
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fleet.errors import Failed, FleetError, Refused
from fleet.plan import render_script
from fleet.plan.model import Process
from fleet.prepare.preparation import Preparation
from fleet.prepare.progress import Progress
from fleet.prepare.runtime import script_runner
from fleet.prepare.trees import Tree
from fleet.remote.channel.boot import STARTED
from fleet.remote.containers import RUN_SCRIPT, script_input
from fleet.remote.prepare.job import MARK
from fleet.ssh.bootstrap import program, sources_for
from fleet.text import size

if TYPE_CHECKING:
    from fleet.ssh import Link, Pipe

HEARTBEAT_SECONDS = 5
_BOOT = "import json, sys; sys.path[:] = filter(None, sys.path); exec(json.loads(sys.stdin.buffer.readline()))"
_CAUSE = re.compile(r"\berror\b[: ]|Error: |No space left", re.I)
_FOR_SERVERS = re.compile(r"FLEET_(FILES|NIC|ADDRESS)")
_PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")


def on_the_host(link: Link) -> list[str]:
    """The command for a job in the Python that fleet itself uses there."""
    return [*RUN_SCRIPT, shlex.join(["exec", link.executable, "-c", _BOOT])]


def beside(preparation: Preparation, process: Process, inside: tuple[str, list[str]] | None = None) -> list[str]:
    """The command for a job that has a process's interpreter, scripts and variables.

    `inside` is an image and options for `docker run`. Without it, the job runs in the process's live environment.
    """
    env = {name: value for name, value in process.env.items() if not _FOR_SERVERS.search(value or "")}
    bare = replace(process, env=env, workdir=None, files={}, key_file=None)
    script = render_script(preparation.plan, bare, [process.python, "-c", _BOOT])
    image, options = inside or (None, [])
    return [*script_runner(preparation, process, image, ["--network=host", "--log-driver=none", *options]), script]


def without_passwords(text: str) -> str:
    return _PASSWORD.sub("", text)


@dataclass
class Job:
    link: Link
    argv: list[str]  # from `beside`, or `on_the_host`. The last word is a script, which travels on standard input
    progress: Progress
    trees: Mapping[str, Tree] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)  # travels on standard input, so it may hold secrets
    _writing: threading.Lock = field(default_factory=threading.Lock)

    def run(self, function: str, then: Callable[[], object] | None = None, **arguments: Any) -> Any:
        """The function's result. `then` runs on success, while the job's container is still there."""
        details = {
            "function": function,
            "sources": sources_for(function),
            "arguments": arguments,
            "env": dict(self.env),
        }
        order = program("prepare.job.main", details)
        ended = threading.Event()
        *command, script = self.argv
        with self.link.pipe(command) as pipe:
            try:
                pipe.write(script_input(script) + json.dumps(order).encode() + b"\n")
                threading.Thread(target=self._beat, args=(pipe, ended), daemon=True).start()
                last = self._converse(pipe)
                if "result" in last and then:
                    then()
            finally:
                ended.set()
            done = pipe.finish()
        if "result" in last:
            return last["result"]
        evidence = _excerpt([*self.progress.lines, *done.stderr.splitlines()])
        cause = last.get("crash") or f"it ended with status {done.rc}"
        message = last.get("error") or f"{self.progress.stage or self.progress.subject} failed: {cause}"
        fix = "Free some disk space, then run it again." if "No space left" in message + evidence else last.get("fix")
        error = Refused if last.get("refused") else Failed
        raise error(without_passwords(f"{self.link.host}: {message}"), evidence=evidence, fix=fix or "")

    def _converse(self, pipe: Pipe) -> dict[str, Any]:
        for line in _lines(pipe):
            if line.startswith(STARTED.decode()):
                continue
            if not line.startswith(MARK):
                self.progress.log(without_passwords(line))
                continue
            message: dict[str, Any] = json.loads(line[len(MARK) :])
            if "stage" in message:
                self.progress.begin(without_passwords(message["stage"]))
            elif "bytes" in message:
                self.progress.say(f"{self.progress.stage}: {size(message['bytes'])}")
            elif "need" in message:
                self._send(pipe, message["tree"], message["need"])
            else:
                return message
        return {}

    def _send(self, pipe: Pipe, name: str, paths: list[str]) -> None:
        tree, batch = self.trees[name], bytearray()
        for count, path in enumerate(paths, 1):
            if path not in tree.files:
                raise Failed(f"{self.link.host} asked for {path!r}, which is not part of {name}")
            self.progress.say(f"sending {name.lstrip('.')}: {count} of {len(paths)} files", count / len(paths))
            for chunk in tree.chunks(path):
                packed = zlib.compress(chunk, 1)
                batch += b"%d\n%b" % (len(packed), packed)
                if len(batch) > 2**18:
                    if not self._write(pipe, bytes(batch)):
                        return
                    batch.clear()
            batch += b"0\n"
        self._write(pipe, bytes(batch))

    def _write(self, pipe: Pipe, data: bytes) -> bool:
        with self._writing:
            return pipe.write(data)

    def _beat(self, pipe: Pipe, ended: threading.Event) -> None:
        try:
            while not ended.wait(HEARTBEAT_SECONDS) and self._write(pipe, b"\n"):
                pass
        except FleetError:
            return  # the reader reports it


def _lines(pipe: Pipe) -> Iterator[str]:
    rest = b""
    while data := pipe.read():
        *whole, rest = (rest + data).split(b"\n")
        yield from (line.decode(errors="replace") for line in whole)


def _excerpt(lines: list[str]) -> str:
    """pip ends with advice about itself, so start just before the first line that names an error."""
    first = next((n for n, line in enumerate(lines) if _CAUSE.search(line)), len(lines))
    start = max(0, min(first - 4, len(lines) - 16))
    if len(lines) - start <= 20:
        return "\n".join(lines[start:])
    return "\n".join([*lines[start : start + 12], "...", *lines[-6:]])
