"""Reads a `docker save` stream once, and leaves out layers. Also runs on the controller."""

from __future__ import annotations

import hashlib
import json
import posixpath
import tarfile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Collection, Iterator, Mapping, Sequence

    from fleet.remote.prepare.types import ImageConfig, Member

CHUNK = 2**20
MAX_DOCUMENT_BYTES = 2**21
GZIP_MAGIC = b"\x1f\x8b"
# What decides how an image runs. Daemons add keys of their own, and disagree about empty ones.
CONFIG_KEYS = ("Cmd", "Entrypoint", "Env", "ExposedPorts", "Labels", "StopSignal", "User", "Volumes", "WorkingDir")


def digest(layers: Sequence[str], config: ImageConfig) -> str:
    """Identifies an image on every daemon. Docker's own id differs from one image store to another."""
    labels = {key: value for key, value in (config.get("Labels") or {}).items() if not key.startswith("fleet.")}
    settings = {key: value for key, value in {**config, "Labels": labels}.items() if key in CONFIG_KEYS and value}
    return _sha256(json.dumps([list(layers), settings], sort_keys=True))


def chain_ids(layers: Sequence[str]) -> list[str]:
    """Docker's name for each layer together with all those under it."""
    chain = list(layers[:1])
    for layer in layers[1:]:
        chain.append(_sha256(f"{chain[-1]} {layer}"))
    return chain


def count_shared(layers: Sequence[str], other: Sequence[str]) -> int:
    """How many layers two images have in common, from the bottom up."""
    for count, (ours, theirs) in enumerate(zip(layers, other)):
        if ours != theirs:
            return count
    return min(len(layers), len(other))


def skippable_layers(layers: Sequence[str], held: int) -> set[str]:
    """What need not be sent to a daemon that has the first `held` layers. A layer that recurs higher up is needed."""
    return set(layers[:held]) - set(layers[held:])


def members(archive: tarfile.TarFile) -> Iterator[Member]:
    """Reads only forwards, so the archive may be a stream."""
    for member in archive:
        content = archive.extractfile(member) if member.isfile() else None
        head = content.read(MAX_DOCUMENT_BYTES) if content else b""
        whole, unpacked = len(head) == member.size, member.size
        if content and head.startswith(GZIP_MAGIC):
            unpacked = max(member.size, _gzip_size(head, content))
        document = head if whole and head.lstrip()[:1] in (b"{", b"[") else b""
        yield {"name": posixpath.normpath(member.name), "size": member.size, "unpacked": unpacked, "document": document}


def _gzip_size(head: bytes, rest: IO[bytes]) -> int:
    """The last four bytes of a gzip file are its unpacked size, modulo 4 GiB."""
    trailer = head[-4:]
    for chunk in iter(lambda: rest.read(CHUNK), b""):
        trailer = (trailer + chunk[-4:])[-4:]
    return int.from_bytes(trailer, "little")


def pieces(
    stream: IO[bytes], layers: Sequence[str], drop: Collection[str] = (), known: Mapping[str, str] | None = None
) -> Iterator[bytes | None]:
    """The archive again, without the layers in `drop`. `known` maps members to layers."""
    layer_of = {f"blobs/{layer.replace(':', '/')}": layer for layer in layers}
    layer_of.update(known or {})
    with tarfile.open(fileobj=stream, mode="r|*", bufsize=CHUNK) as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            content = archive.extractfile(member) if member.isfile() else None
            layer = layer_of.get(name, "") if content else ""
            if layer in drop:
                yield None  # This shows the reader that the stream is still moving.
                continue
            member.mtime = 0  # so that each save gives the same bytes, and a copy can be resumed
            yield member.tobuf()
            if content is None:
                continue
            for chunk in iter(lambda: content.read(CHUNK), b""):  # noqa: B023
                if name.endswith("/json") and len(chunk) == member.size:
                    layer_of.setdefault(name[: -len("json")] + "layer.tar", _legacy_layer(chunk, layers))
                yield chunk
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _legacy_layer(description: bytes, layers: Sequence[str]) -> str:
    """The layer in a folder of Docker 24 or older, or "" if we cannot tell, in which case it is sent.

    The manifest that says so comes last in the stream. But the folder's name is the hash of its description and the
    layer's chain id, so each layer of the image can be tried against it.
    """
    try:
        fields = json.loads(description)
        wanted = "sha256:" + fields.pop("id")
        if "parent" in fields:
            fields["parent"] = "sha256:" + fields["parent"]
    except (ValueError, KeyError, TypeError, AttributeError):
        return ""
    without_os = {key: value for key, value in fields.items() if key != "os"}
    for layer, chain_id in zip(layers, chain_ids(layers)):
        if any(_sha256(_go_json({**form, "layer_id": chain_id})) == wanted for form in (without_os, fields)):
            return layer
    return ""


def _go_json(fields: Mapping[str, object]) -> str:
    text = json.dumps(dict(sorted(fields.items())), separators=(",", ":"), ensure_ascii=False)
    return text.translate({code: f"\\u{code:04x}" for code in map(ord, "<>&\u2028\u2029")})


def _sha256(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()
