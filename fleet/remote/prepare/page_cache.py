"""Reads weights into the page cache, if they fit into memory that nothing else uses."""

from __future__ import annotations

import os
import time

from fleet.remote import store
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

RESERVE = 0.1  # of all memory, which stays free
_PIECE_BYTES = 32 * 2**20


def spare_bytes() -> float:
    """Memory that is available also counts the page cache, where a colleague's weights may be. Free memory does not."""
    with open("/proc/meminfo") as file:
        fields = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in file}
    return fields["MemFree"] - RESERVE * fields["MemTotal"]


@work("reading the weights ahead", limit=None)
def warm(folders: list[str], delay: float) -> Iterator[None]:
    """Only the files that an engine loads by default, and only if all of them fit."""
    start = time.monotonic() + delay
    while time.monotonic() < start:
        yield None
        time.sleep(0.05)
    paths = [
        entry.path
        for folder in filter(os.path.isdir, map(store.host_path, folders))
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name)
        if entry.name.endswith(".safetensors") and entry.is_file()
    ]
    if sum(map(os.path.getsize, paths)) > spare_bytes():
        return
    with open(os.devnull, "wb") as null:
        for path in paths:
            with open(path, "rb") as file:
                while spare_bytes() > _PIECE_BYTES and os.sendfile(null.fileno(), file.fileno(), None, _PIECE_BYTES):
                    yield None
