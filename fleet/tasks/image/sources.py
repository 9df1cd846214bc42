"""Where a push reads from: an engine that holds the image, or a `docker save` archive."""

from __future__ import annotations

import json
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, Failed
from fleet.remote import layers, store
from fleet.tasks.image.engine import Copy, fix_for
from fleet.tasks.trees import cache_path

MAX_DOCUMENT_BYTES = 2**21
_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class Source:
    origin: str
    tag: str | None  # the name that `docker load` will give it
    digest: str
    arch: str
    layers: list[str]
    sizes: Callable[[], list[int]]  # from the top down; empty layers may be left out
    read: Callable[[set[str]], Iterator[tuple[str, bytes]]]  # without these layers


def from_engine(copy: Copy) -> Source:
    engine = copy.engine
    # Without a tag, `docker save` would send every image of the repository.
    tag = None if "@" in copy.name else with_tag(copy.name)

    def read(drop: set[str]) -> Iterator[tuple[str, bytes]]:
        name = tag or copy.facts["Id"]
        try:
            yield from engine.stream("save", docker=engine.docker, name=name, stack=copy.layers, drop=sorted(drop))
        except (Failed, RuntimeError, OSError) as error:
            fix = fix_for(str(error))
            raise Failed(f"{engine.host}: saving {copy.name} failed", evidence=str(error), fix=fix) from None

    def sizes() -> list[int]:
        return list(engine.call("layer_sizes", docker=engine.docker, name=copy.name))

    return Source(engine.host, tag, copy.digest, copy.arch, copy.layers, sizes, read)


def from_archive(path: Path) -> Source:
    image = _described(path)

    def read(drop: set[str]) -> Iterator[tuple[str, bytes]]:
        try:
            with path.open("rb") as file:
                yield from layers.pieces(file, image["layers"], drop, image["members"])
        except _DAMAGE as error:
            raise _not_an_archive(path, error) from None

    return Source(
        str(path), image["tag"], image["digest"], image["arch"], image["layers"], lambda: image["sizes"], read
    )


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
    if record.get("stamp") != stamp:
        try:
            record = {"stamp": stamp, **_scan(path)}
        except (*_DAMAGE, KeyError, ValueError, TypeError, AttributeError) as error:
            raise _not_an_archive(path, error) from None
        store.write_record(cache, record)
    return record


def _scan(path: Path) -> dict[str, Any]:
    documents, sizes = {}, {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            sizes[name] = member.size
            if member.isfile() and member.size < MAX_DOCUMENT_BYTES:
                content = archive.extractfile(member)
                if content and (text := content.read()).lstrip()[:1] in (b"{", b"["):
                    documents[name] = text
    entry, *others = json.loads(documents["manifest.json"])
    if others:  # loading it would move their names on the hosts too
        raise BadInput(f"{path}: holds {len(others) + 1} images", fix="Save only the one that you want.")
    config = json.loads(documents[posixpath.normpath(entry["Config"])])
    stack, members = config["rootfs"]["diff_ids"], [posixpath.normpath(name) for name in entry["Layers"]]
    return {
        "tag": (entry.get("RepoTags") or [None])[0],
        "digest": layers.digest(stack, config.get("config") or {}),
        "arch": config["architecture"],
        "layers": stack,
        "members": dict(zip(members, stack, strict=True)),
        "sizes": [sizes[member] for member in reversed(members)],
    }


def _not_an_archive(path: Path, error: Exception) -> BadInput:
    seen = f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0].rstrip(":")
    return BadInput(
        f"{path}: not a whole `docker save` archive",
        evidence=seen,
        fix="Make one with `docker save IMAGE -o FILE`. It may be compressed with gzip, bzip2 or xz.",
    )
