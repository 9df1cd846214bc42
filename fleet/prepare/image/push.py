"""One `docker save` stream, read once, into `docker load` on many hosts. Nothing is staged."""

from __future__ import annotations

import queue
import re
import threading
from collections.abc import Iterator, Sequence

from fleet.errors import Failed, Refused, Unreachable
from fleet.events import Listener
from fleet.prepare.image.daemon import FREE_SOME_SPACE, DockerDaemon, fix_for
from fleet.prepare.image.sources import Contents, Source, with_tag
from fleet.prepare.progress import Progress
from fleet.remote.prepare import docker, layers
from fleet.text import size

QUEUED_CHUNKS = 16  # Targets share the same chunks, so this bounds memory however many targets there are.


def push(source: Source, name: str, daemons: Sequence[DockerDaemon], emit: Listener) -> dict[str, int]:
    """Returns the bytes sent to each host. One that fails does not hold the others back."""
    for daemon in daemons:
        require_arch(name, source.origin, source.arch, daemon)
    for daemon in daemons:
        Progress(emit, name, daemon.host).begin(f"listing its layers on {source.origin}")
    contents = source.contents()
    targets = [_Target(daemon, source, name, contents, emit) for daemon in daemons]
    _send(source, contents, targets)
    # The containerd store can do without a layer only if it has the very same file, compressed the same way.
    refused = [target for target in targets if target.may_need_skipped_layers]
    for target in refused:
        target.prepare(skip_held=False)
    if refused:
        _send(source, contents, refused)
    for target in targets:
        if target.error:
            raise target.error
    return {target.daemon.host: target.sent for target in targets}


def require_arch(name: str, origin: str, arch: str, daemon: DockerDaemon) -> None:
    if arch != daemon.arch:
        raise Refused(
            f"{name} from {origin} is built for {arch}, and {daemon.host} is {daemon.arch}",
            fix=f"Use an image for that CPU: docker pull --platform linux/{daemon.arch} {name}",
        )


def _send(source: Source, contents: Contents, targets: list[_Target]) -> None:
    threads = [threading.Thread(target=target.receive, daemon=True) for target in targets]
    for thread in threads:
        thread.start()
    whole = False
    pieces = source.read(contents, set.intersection(*(target.skippable for target in targets)))
    try:
        for layer, data in pieces:
            if all(target.error for target in targets):
                break
            for target in targets:
                if data and layer not in target.skippable:
                    target.chunks.put(data)
        else:
            whole = True
    finally:
        del pieces  # Dropping the generator ends `docker save`.
        for target in targets:
            target.chunks.put(whole)
        for thread in threads:
            thread.join()


class _Target:
    def __init__(self, daemon: DockerDaemon, source: Source, name: str, contents: Contents, emit: Listener) -> None:
        self.daemon, self.source, self.name, self.contents = daemon, source, name, contents
        self.progress = Progress(emit, name, daemon.host)
        # The last item is True if the whole image was read, and False if reading stopped early.
        self.chunks: queue.Queue[bytes | bool] = queue.Queue(QUEUED_CHUNKS)
        self.error: Exception | None = None
        self.sent = 0
        self._whole: bool | None = None
        self.prepare(skip_held=True)

    @property
    def may_need_skipped_layers(self) -> bool:
        """Whether a load without some layers has failed, and for no reason that we know."""
        return bool(self.skippable) and isinstance(self.error, Failed) and not self.error.fix

    def prepare(self, skip_held: bool) -> None:
        """Decides what to send, and sets `error` if the host has no room for it."""
        daemon, stack = self.daemon, self.source.layers
        room = daemon.caller.call(docker.room, docker=daemon.docker, wanted=stack)
        held = room["held"] if skip_held else 0
        self.skippable = layers.skippable_layers(stack, held)
        self.expected = sum(self.contents.sizes[: len(stack) - held])
        # Docker stores the archive's files, and then unpacks each layer from them.
        needed = self.expected + sum(self.contents.unpacked[: len(stack) - held])
        self.error = None
        if room["free"] is not None and room["free"] < needed:
            self.error = Failed(
                f"{daemon.host}: not enough disk space for {self.name}",
                evidence=f"Loading it takes {size(needed)}; {room['folder']} has {size(room['free'])} free.",
                fix=FREE_SOME_SPACE,
            )

    def receive(self) -> None:
        self._whole = None
        try:
            if not self.error:
                self._load()
        except Unreachable as error:
            self.error = Unreachable(
                f"{self.daemon.host}: the link was lost after {size(self.sent)} of {self.name}",
                evidence=str(error),
                fix="Run it again when the host is back. Hosts that have the image are skipped.",
            )
        except Exception as error:  # raised again in the caller's thread
            self.error = error
        finally:
            for _ in self._queued():
                pass  # Empty the queue, so that the reader never waits for a target that has failed.

    def _queued(self) -> Iterator[bytes]:
        while self._whole is None:
            chunk = self.chunks.get()
            if isinstance(chunk, bool):
                self._whole = chunk
            else:
                yield chunk

    def _report(self, moved: int) -> None:
        if moved < self.expected:
            self.progress.say(f"{size(moved)} of {size(self.expected)}", min(moved / self.expected, 0.99))
        else:  # the archive holds more than layers
            self.progress.say(size(moved), 0.99)

    def _load(self) -> None:
        daemon, before = self.daemon, self.sent
        assert daemon.link
        self.progress.begin(f"reading it from {self.source.origin}")
        with daemon.link.pipe([*daemon.docker, "load"]) as pipe:
            for chunk in self._queued():
                if not pipe.write(chunk):
                    break
                if self.sent == before:
                    self.progress.begin("receiving it")
                self.sent += len(chunk)
                self._report(self.sent - before)
            if self._whole is False:
                return
            self.progress.begin("unpacking")
            done = pipe.finish()
        output = f"{done.stdout}\n{done.stderr}".strip()
        if not done.rc and "error unpacking" not in output.lower():
            loaded = self.source.tag or _loaded_id(output)
            if loaded != with_tag(self.name):
                daemon.run(self.progress, "naming it", "tag", loaded, self.name)
            if (copy := daemon.copy_of(self.name)) and copy.digest == self.source.digest:
                self.progress.say(f"received {size(self.sent)}", 1)
                return
            output = "What Docker loaded has other layers or another config than what was sent."
        fix = fix_for(output)
        raise Failed(f"{daemon.host}: loading {self.name} failed", evidence=output[-1000:], fix=fix)


def _loaded_id(output: str) -> str:
    """What `docker load` calls an image that has no tag."""
    ids: list[str] = re.findall(r"Loaded image ID: (\S+)", output)
    return ids[-1] if ids else ""
