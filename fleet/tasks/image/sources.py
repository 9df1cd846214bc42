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
from fleet.tasks.image.engine import FREE_SOME_SPACE, Copy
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
            fix = FREE_SOME_SPACE if "no space left" in str(error).lower() else ""
            raise Failed(f"{engine.host}: saving {copy.name} failed", evidence=str(error), fix=fix) from None

    def sizes() -> list[int]:
        return list(engine.call("layer_sizes", docker=engine.docker, name=copy.name))

    return Source(engine.host, tag, copy.digest, copy.arch, copy.layers, sizes, read)


def from_archive(path: Path, name: str) -> Source:
    images = _contents(path)
    named = [image for image in images if with_tag(name) in image["tags"]]
    if not named and len(images) != 1:
        tags = ", ".join(tag for image in images for tag in image["tags"])
        raise BadInput(f"{path}: none of its {len(images)} images is {name}", fix=f"Set image.name to one of: {tags}.")
    image = (named or images)[0]
    tag = with_tag(name) if named else next(iter(image["tags"]), None)

    def read(drop: set[str]) -> Iterator[tuple[str, bytes]]:
        try:
            with path.open("rb") as file:
                # The archive's other images may need any layer.
                known = dict(zip(image["members"], image["layers"], strict=True)) if len(images) == 1 else {}
                yield from layers.pieces(file, image["layers"] if known else [], drop, known)
        except _DAMAGE as error:
            raise _not_an_archive(path, error) from None

    return Source(str(path), tag, image["digest"], image["arch"], image["layers"], lambda: image["sizes"][::-1], read)


def with_tag(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _contents(path: Path) -> list[dict[str, Any]]:
    """The images in an archive. A compressed one has to be read to its end for that, so the answer is kept."""
    try:
        found = path.stat()
    except OSError as error:
        raise BadInput(f"{path}: {(error.strerror or '').lower()}", fix="Check image.archive.") from None
    cache, stamp = str(cache_path("archives", str(path))), [found.st_size, found.st_mtime_ns, found.st_ino]
    record = store.read_record(cache) or {}
    if record.get("stamp") != stamp:
        try:
            record = {"stamp": stamp, "images": _scan(path)}
        except (*_DAMAGE, KeyError, ValueError, TypeError, AttributeError) as error:
            raise _not_an_archive(path, error) from None
        store.write_record(cache, record)
    return list(record["images"])


def _scan(path: Path) -> list[dict[str, Any]]:
    documents, sizes = {}, {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            sizes[name] = member.size
            if member.isfile() and member.size < MAX_DOCUMENT_BYTES:
                content = archive.extractfile(member)
                if content and (text := content.read()).lstrip()[:1] in (b"{", b"["):
                    documents[name] = text
    images = []
    for entry in json.loads(documents["manifest.json"]):
        config = json.loads(documents[posixpath.normpath(entry["Config"])])
        stack, members = config["rootfs"]["diff_ids"], [posixpath.normpath(name) for name in entry["Layers"]]
        images.append(
            {
                "tags": entry.get("RepoTags") or [],
                "digest": layers.digest(stack, config.get("config") or {}),
                "arch": config["architecture"],
                "layers": stack,
                "members": members,
                "sizes": [sizes[member] for member, _ in zip(members, stack, strict=True)],
            }
        )
    return images


def _not_an_archive(path: Path, error: Exception) -> BadInput:
    seen = f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0].rstrip(":")
    return BadInput(
        f"{path}: not a whole `docker save` archive",
        evidence=seen,
        fix="Make one with `docker save IMAGE -o FILE`. It may be compressed with gzip, bzip2 or xz.",
    )
