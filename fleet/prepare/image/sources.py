"""Where a push reads from: an engine that holds the image, or a `docker save` archive."""

from __future__ import annotations

import contextlib
import json
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, Failed
from fleet.prepare.image.engine import Copy, Engine, fix_for
from fleet.prepare.trees import cache_path
from fleet.remote import store
from fleet.remote.prepare import layers

_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class Contents:
    """The layers in a source's stream. Sizes go from the top down, and may leave out empty layers."""

    sizes: list[int]  # as they are sent
    unpacked: list[int]
    members: dict[str, str]  # the layer in each file of the archive, where that is known in advance


@dataclass(frozen=True)
class Source:
    origin: str
    tag: str | None  # the name that `docker load` will give it
    digest: str
    arch: str
    layers: list[str]
    contents: Callable[[], Contents]  # may read the whole image
    read: Callable[[Contents, set[str]], Iterator[tuple[str, bytes]]]  # without these layers


def from_engine(copy: Copy) -> Source:
    engine = copy.engine
    # Without a tag, `docker save` would send every image of the repository.
    tag = None if "@" in copy.name else with_tag(copy.name)
    saved = {"docker": engine.docker, "name": tag or copy.name, "platform": copy.platform}

    def contents() -> Contents:
        if not engine.containerd:
            sizes = engine.call("layer_sizes", docker=engine.docker, name=copy.name)
            return Contents(sizes, sizes, {})
        # This store saves layers as they came, often compressed. Only the archive's last files say which is which.
        with _saving(copy):
            members = [layers.Member(*member) for member in engine.stream("saved_members", **saved)]
            return _contents_of(_scan(copy.name, members))

    def read(contents: Contents, drop: set[str]) -> Iterator[tuple[str, bytes]]:
        with _saving(copy):
            yield from engine.stream("save", **saved, stack=copy.layers, drop=sorted(drop), known=contents.members)

    return Source(engine.host, tag, copy.digest, copy.arch, copy.layers, contents, read)


@contextlib.contextmanager
def _saving(copy: Copy) -> Iterator[None]:
    try:
        yield
    except (Failed, RuntimeError, OSError, KeyError, ValueError) as error:
        evidence = f"Docker's archive has no {error}" if isinstance(error, KeyError) else str(error)
        fix = fix_for(evidence)
        if not fix and copy.arch != copy.engine.arch and not copy.engine.serves_other_cpus:
            fix = too_old_for(copy.engine, copy.arch)
        raise Failed(f"{copy.engine.host}: saving {copy.name} failed", evidence=evidence, fix=fix) from None


def too_old_for(engine: Engine, arch: str) -> str:
    needed = "28.1" if engine.containerd else "20.10"
    return (
        f"Docker on {engine.host} must be {needed} or newer to supply {arch} hosts. "
        f"Upgrade it, or save the image on an {arch} machine and set image.archive."
    )


def from_archive(path: Path) -> Source:
    image = _described(path)

    def read(contents: Contents, drop: set[str]) -> Iterator[tuple[str, bytes]]:
        try:
            with path.open("rb") as file:
                yield from layers.pieces(file, image["layers"], drop, contents.members)
        except _DAMAGE as error:
            raise _not_an_archive(path, error) from None

    return Source(
        str(path), image["tag"], image["digest"], image["arch"], image["layers"], lambda: _contents_of(image), read
    )


def _contents_of(image: dict[str, Any]) -> Contents:
    return Contents(image["sizes"], image["unpacked"], image["members"])


def with_tag(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _described(path: Path) -> dict[str, Any]:
    """The image in an archive. A compressed one has to be read to its end for that, so the answer is kept."""
    try:
        found = path.stat()
    except OSError as error:
        raise BadInput(f"{path}: {(error.strerror or '').lower()}", fix="Check image.archive.") from None
    cache, stamp = str(cache_path("archives", str(path))), [found.st_size, found.st_mtime_ns, found.st_ino]
    record = store.read_record(cache) or {}
    if record.get("stamp") != stamp or "unpacked" not in record:
        try:
            with tarfile.open(path) as archive:
                record = {"stamp": stamp, **_scan(str(path), layers.members(archive))}
        except (*_DAMAGE, KeyError, ValueError, TypeError, AttributeError) as error:
            raise _not_an_archive(path, error) from None
        store.write_record(cache, record)
    return record


def _scan(where: str, files: Iterable[layers.Member]) -> dict[str, Any]:
    by_name = {file.name: file for file in files}
    entry, *others = json.loads(by_name["manifest.json"].document)
    if others:  # loading it would move their names on the hosts too
        raise BadInput(f"{where}: holds {len(others) + 1} images", fix="Save only the one that you want.")
    config = json.loads(by_name[posixpath.normpath(entry["Config"])].document)
    stack, members = config["rootfs"]["diff_ids"], [posixpath.normpath(name) for name in entry["Layers"]]
    return {
        "tag": (entry.get("RepoTags") or [None])[0],
        "digest": layers.digest(stack, config.get("config") or {}),
        "arch": config["architecture"],
        "layers": stack,
        "members": dict(zip(members, stack, strict=True)),
        "sizes": [by_name[member].size for member in reversed(members)],
        "unpacked": [by_name[member].unpacked for member in reversed(members)],
    }


def _not_an_archive(path: Path, error: Exception) -> BadInput:
    seen = f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0].rstrip(":")
    return BadInput(
        f"{path}: not a whole `docker save` archive",
        evidence=seen,
        fix="Make one with `docker save IMAGE -o FILE`. It may be compressed with gzip, bzip2 or xz.",
    )
