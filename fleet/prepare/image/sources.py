"""Where a push reads from: a daemon that holds the image, or a `docker save` archive."""

from __future__ import annotations

import contextlib
import functools
import json
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Generator, Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.errors import BadInput, Failed, FleetError
from fleet.prepare.image.daemon import Copy, DockerDaemon, fix_for
from fleet.prepare.trees import cache_path
from fleet.remote import store
from fleet.remote.prepare import docker, images, layers
from fleet.remote.transfer import parties
from fleet.remote.transfer.stream import Replay
from fleet.remote.transfer.types import Joined, Joining

if TYPE_CHECKING:
    from fleet.remote.prepare.types import ImageConfig, Member

_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class Contents:
    """The layers in a source's stream. Sizes go from the top down, and may leave out empty layers."""

    sizes: list[int]  # as they are sent
    unpacked: list[int]
    members: dict[str, str]  # the layer in each file of the archive, where that is known in advance


@dataclass(frozen=True)
class SavedImage:
    origin: str
    holder: DockerDaemon | None  # None for an archive
    tag: str | None  # the name that `docker load` will give it
    digest: str
    arch: str
    layers: list[str]
    contents: Callable[[], Contents]  # may read the whole image
    offer: Callable[[Joining, Contents, list[str]], Joined]  # without these layers
    explain: Callable[[FleetError], FleetError]  # a failure to read it


@dataclass(frozen=True)
class _ArchivedImage:
    """The image in an archive. The fields' names are the keys of its record in the controller's cache."""

    tag: str | None
    digest: str
    arch: str
    layers: list[str]
    members: dict[str, str]
    sizes: list[int]
    unpacked: list[int]

    def contents(self) -> Contents:
        return Contents(self.sizes, self.unpacked, self.members)


def from_daemon(copy: Copy) -> SavedImage:
    daemon = copy.daemon
    # Without a tag, `docker save` would send every image of the repository.
    tag = None if "@" in copy.name else with_tag(copy.name)
    name = tag or copy.name

    def contents() -> Contents:
        if not daemon.containerd:
            sizes = daemon.caller.call(docker.layer_sizes, docker=daemon.docker, name=copy.name)
            return Contents(sizes, sizes, {})
        # This store saves layers as they came, often compressed. Only the archive's last files say which is which.
        try:
            members = daemon.caller.stream(
                docker.saved_members, docker=daemon.docker, name=name, platform=copy.platform
            )
            with contextlib.closing(members):
                return _scan(copy.name, members).contents()
        except (Failed, KeyError, ValueError) as error:
            raise _not_saved(copy, error) from None

    def offer(joining: Joining, contents: Contents, drop: list[str]) -> Joined:
        return daemon.caller.call(
            images.offer, joining, daemon.docker, name, copy.platform, copy.layers, drop, contents.members
        )

    explain = functools.partial(_not_saved, copy)
    return SavedImage(daemon.host, daemon, tag, copy.digest, copy.arch, copy.layers, contents, offer, explain)


def _not_saved(copy: Copy, error: Exception) -> Failed:
    evidence = f"Docker's archive has no {error}" if isinstance(error, KeyError) else str(error)
    fix = fix_for(evidence)
    if not fix and copy.arch != copy.daemon.arch and not copy.daemon.serves_other_cpus:
        fix = too_old_for(copy.daemon, copy.arch)
    return Failed(f"{copy.daemon.host}: saving {copy.name} failed", evidence=evidence, fix=fix)


def too_old_for(daemon: DockerDaemon, arch: str) -> str:
    needed = "28.1" if daemon.containerd else "20.10"
    return (
        f"Docker on {daemon.host} must be {needed} or newer to supply {arch} hosts. "
        f"Upgrade it, or save the image on an {arch} machine and set image.archive."
    )


def from_archive(path: Path) -> SavedImage:
    image = _described(path)

    def offer(joining: Joining, contents: Contents, drop: list[str]) -> Joined:
        def pieces() -> Generator[bytes | None, None, None]:
            with path.open("rb") as file:
                yield from layers.pieces(file, image.layers, drop, contents.members)

        return parties.join(joining, Replay(pieces))

    explain = functools.partial(_not_an_archive, path)
    return SavedImage(
        str(path), None, image.tag, image.digest, image.arch, image.layers, image.contents, offer, explain
    )


def with_tag(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _described(path: Path) -> _ArchivedImage:
    """The image in an archive. A compressed one has to be read to its end for that, so the answer is kept."""
    try:
        found = path.stat()
    except OSError as error:
        raise BadInput(f"{path}: {(error.strerror or '').lower()}", fix="Check image.archive.") from None
    cache, stamp = str(cache_path("archives", str(path))), [found.st_size, found.st_mtime_ns, found.st_ino]
    record = store.read_record(cache) or {}
    keys = [field.name for field in fields(_ArchivedImage)]
    if record.get("stamp") == stamp and all(key in record for key in keys):
        return _ArchivedImage(**{key: record[key] for key in keys})
    try:
        with tarfile.open(path) as archive:
            image = _scan(str(path), layers.members(archive))
    except (*_DAMAGE, KeyError, ValueError, TypeError, AttributeError) as error:
        raise _not_an_archive(path, error) from None
    store.write_record(cache, {"stamp": stamp, **asdict(image)})
    return image


def _scan(where: str, files: Iterable[Member]) -> _ArchivedImage:
    by_name = {file["name"]: file for file in files}
    entry, *others = json.loads(by_name["manifest.json"]["document"])
    if others:  # loading it would move their names on the hosts too
        raise BadInput(f"{where}: holds {len(others) + 1} images", fix="Save only the one that you want.")
    config = json.loads(by_name[posixpath.normpath(entry["Config"])]["document"])
    stack, members = config["rootfs"]["diff_ids"], [posixpath.normpath(name) for name in entry["Layers"]]
    settings: ImageConfig | None = config.get("config")
    tags = entry.get("RepoTags")
    return _ArchivedImage(
        tag=tags[0] if tags else None,
        digest=layers.digest(stack, settings or {}),
        arch=config["architecture"],
        layers=stack,
        members=dict(zip(members, stack, strict=True)),
        sizes=[by_name[member]["size"] for member in reversed(members)],
        unpacked=[by_name[member]["unpacked"] for member in reversed(members)],
    )


def _not_an_archive(path: Path, error: Exception) -> BadInput:
    seen = f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0].rstrip(":")
    return BadInput(
        f"{path}: not a whole `docker save` archive",
        evidence=seen,
        fix="Make one with `docker save IMAGE -o FILE`. It may be compressed with gzip, bzip2 or xz.",
    )
