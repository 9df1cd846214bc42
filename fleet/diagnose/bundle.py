"""One archive for a bug report, with secrets removed."""

from __future__ import annotations

import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fleet.credentials import without_credentials
from fleet.diagnose.lines import Decoder, blocks
from fleet.errors import BadInput
from fleet.remote.logs.loglines import LONGEST
from fleet.text import MASK

_MASK = MASK.encode()


def write_bundle(path: Path, members: Mapping[str, str | bytes | Iterable[bytes]], secrets: Iterable[str] = ()) -> None:
    """Write a .tar.gz, whole or not at all, without the given values or anything that looks like a credential."""
    known = sorted({part.encode() for secret in secrets for part in secret.splitlines() if part}, key=len, reverse=True)
    try:
        if path.exists() and not tarfile.is_tarfile(path):
            raise BadInput(f"{path}: exists and is not a bundle", fix="Give --bundle a new name, such as bug.tar.gz.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".bundle-") as folder:
            draft = Path(folder, "bundle.tar")
            draft.touch(0o600)
            with tarfile.open(draft, "w:gz", compresslevel=3) as archive:
                for name, content in members.items():
                    with tempfile.TemporaryFile(dir=folder) as spool:
                        spool.writelines(_cleaned(content, known))
                        entry = tarfile.TarInfo("/".join(["fleet-bundle", *_parts(name)]))
                        entry.size, entry.mtime = spool.tell(), int(time.time())
                        spool.seek(0)
                        archive.addfile(entry, spool)
            draft.replace(path)
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}", fix="Choose another path.") from None


def _parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".", "..")]


def _cleaned(content: str | bytes | Iterable[bytes], known: list[bytes]) -> Iterator[bytes]:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    chunks = [data] if isinstance(data, bytes) else data
    held = b""
    for block in blocks(Decoder().stream(chunks), LONGEST):
        block = held + block
        for secret in known:
            block = block.replace(secret, _MASK)
        block = without_credentials(block)
        # A flag's value, or the rest of a key, may be in the next block.
        cut = max(block.rfind(b"\n", 0, -8192), block.rfind(b"\r", 0, -8192)) + 1
        yield block[:cut]
        held = block[cut:]
    yield held
