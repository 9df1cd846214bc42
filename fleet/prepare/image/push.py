"""`docker save` on one machine into `docker load` on many, without the layers that those have."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.errors import Failed, FleetError, Refused
from fleet.prepare.image.daemon import FREE_SOME_SPACE, DockerDaemon, fix_for
from fleet.prepare.image.sources import Contents, SavedImage, with_tag
from fleet.prepare.preparation import Preparation
from fleet.prepare.progress import Progress
from fleet.prepare.trees import key_of
from fleet.remote.prepare import docker, images, layers
from fleet.remote.transfer.types import Outcome
from fleet.text import size
from fleet.transfer import CONTROLLER, Source, Target, send


def push(preparation: Preparation, image: SavedImage, name: str, daemons: Sequence[DockerDaemon]) -> dict[str, int]:
    """Returns the bytes sent to each host. One that fails does not hold the others back."""
    for daemon in daemons:
        require_arch(name, image.origin, image.arch, daemon)
    for daemon in daemons:
        Progress(preparation.emit, name, daemon.host).begin(f"listing its layers on {image.origin}")
    by_host = {daemon.host: daemon for daemon in daemons}
    pusher = _Pusher(preparation, image, name, image.contents(), by_host, dict.fromkeys(by_host, 0))
    errors = pusher.push(list(by_host), skip_held=True)
    # The containerd store can do without a layer only if it has the very same file, compressed the same way.
    refused = [host for host, error in errors.items() if isinstance(error, _PartRefused)]
    errors = {host: error for host, error in errors.items() if host not in refused}
    errors.update(pusher.push(refused, skip_held=False))
    for host in by_host:
        if host in errors:
            raise errors[host]
    return pusher.sent


def require_arch(name: str, origin: str, arch: str, daemon: DockerDaemon) -> None:
    if arch != daemon.arch:
        raise Refused(
            f"{name} from {origin} is built for {arch}, and {daemon.host} is {daemon.arch}",
            fix=f"Use an image for that CPU: docker pull --platform linux/{daemon.arch} {name}",
        )


class _PartRefused(Failed):
    """A load without some layers has failed, and for no reason that we know."""


@dataclass(frozen=True)
class _Need:
    """What one host lacks."""

    held: int  # layers, from the bottom up
    size: int
    folder: str  # Docker's
    room: int


@dataclass
class _Pusher:
    preparation: Preparation
    image: SavedImage
    name: str
    contents: Contents
    daemons: dict[str, DockerDaemon]
    sent: dict[str, int]

    def push(self, hosts: list[str], skip_held: bool) -> dict[str, FleetError]:
        """Hosts that lack the same layers share one transfer."""
        errors: dict[str, FleetError] = {}
        groups: dict[int, dict[str, _Need]] = {}
        for host, need in self.preparation.pool.each(hosts, lambda host: self._need(host, skip_held)).items():
            if isinstance(need, FleetError):
                errors[host] = need
            else:
                groups.setdefault(need.held, {})[host] = need
        for held, needs in groups.items():
            errors.update(self._push_group(sorted(layers.skippable_layers(self.image.layers, held)), needs))
        return errors

    def _need(self, host: str, skip_held: bool) -> _Need:
        daemon, stack = self.daemons[host], self.image.layers
        room = daemon.caller.call(docker.room, docker=daemon.docker, wanted=stack)
        held = room["held"] if skip_held else 0
        to_send = sum(self.contents.sizes[: len(stack) - held])
        # Docker stores the archive's files, and then unpacks each layer from them.
        needed = to_send + sum(self.contents.unpacked[: len(stack) - held])
        if room["free"] is not None and room["free"] < needed:
            raise Failed(
                f"{host}: not enough disk space for {self.name}",
                evidence=f"Loading it takes {size(needed)}; {room['folder']} has {size(room['free'])} free.",
                fix=FREE_SOME_SPACE,
            )
        return _Need(held, to_send, room["folder"], needed)

    def _push_group(self, drop: list[str], needs: dict[str, _Need]) -> dict[str, FleetError]:
        image, preparation = self.image, self.preparation
        holder = preparation.party(image.holder.host) if image.holder and image.holder.link else CONTROLLER
        to_send = max(need.size for need in needs.values())
        source = Source(holder, to_send, lambda joining: image.offer(joining, self.contents, drop), image.explain)
        for host in needs:
            Progress(preparation.emit, self.name, host).begin(f"reading it from {image.origin}")
        targets = [self._target(host, need, key_of(image.digest, drop)) for host, need in needs.items()]
        outcomes = send(source, targets, self.name, preparation.emit)
        results = preparation.pool.each(needs, lambda host: self._check(host, outcomes[host], is_part=bool(drop)))
        return {host: error for host, error in results.items() if error}

    def _target(self, host: str, need: _Need, stream: str) -> Target:
        party, client = self.preparation.party(host), self.daemons[host].docker
        return Target(
            party,
            lambda joining: party.caller.call(
                images.accept, joining, client, stream, need.size, need.folder, need.room
            ),
        )

    def _check(self, host: str, outcome: Outcome | FleetError, is_part: bool) -> None:
        """Name what was loaded, and see that it is what was sent."""
        if isinstance(outcome, FleetError):
            raise outcome
        daemon, output = self.daemons[host], outcome["output"]
        self.sent[host] += outcome["received"]
        if not outcome["status"] and "error unpacking" not in output.lower():
            loaded = self.image.tag or _loaded_id(output)
            if loaded != with_tag(self.name):
                daemon.run(Progress(self.preparation.emit, self.name, host), "naming it", "tag", loaded, self.name)
            if (copy := daemon.copy_of(self.name)) and copy.digest == self.image.digest:
                return
            output = "What Docker loaded has other layers or another config than what was sent."
        fix = fix_for(output)
        kind = _PartRefused if is_part and not fix else Failed
        raise kind(f"{host}: loading {self.name} failed", evidence=output[-1000:], fix=fix)


def _loaded_id(output: str) -> str:
    """What `docker load` calls an image that has no tag."""
    ids: list[str] = re.findall(r"Loaded image ID: (\S+)", output)
    return ids[-1] if ids else ""
