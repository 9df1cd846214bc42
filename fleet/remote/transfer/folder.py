"""Receives files into a folder. A file that has its source's size and time is not read."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import stat

from fleet.remote.channel.calls import Problem
from fleet.remote.transfer.chunks import Receiver, digest_of, length_of
from fleet.remote.transfer.incoming import Incoming
from fleet.remote.transfer.source import OWN_PREFIX, has_stamp, read_chunk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from fleet.remote.transfer.types import Ask, Destination, FileEntry, Outcome

FREE_SOME_SPACE = "Free some space, then run it again. It goes on from where it stopped."


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        is_full = "space" in reason or "quota" in reason
        raise Problem(
            f"cannot write {path}: {reason}",
            FREE_SOME_SPACE if is_full else "Check the path, and that this user may write there.",
        ) from None


def require_room(folder: str, needed: int) -> None:
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < needed:  # some network file systems report no size at all
        sizes = f"{needed / 1e6:,.0f} MB are needed, and {usage.free / 1e6:,.0f} MB are free"
        raise Problem(f"not enough disk space in {folder}: {sizes}", FREE_SOME_SPACE)


class Folder(Receiver):
    def __init__(self, entries: list[FileEntry], destination: Destination) -> None:
        super().__init__()
        self.path = os.path.abspath(destination["folder"])
        self._entries, self._origin = entries, destination["origin"]
        self._paths = [path and os.path.join(self.path, path) for path in destination["paths"]]
        self._folders = [os.path.join(self.path, folder) for folder in destination["folders"]]
        self._mark: str | None = None
        self._incoming: dict[int, Incoming] = {}
        protected = set(destination["protected"])
        # The protected files come first, so that nothing is added to a folder that turns out to hold another model.
        for number in sorted(range(len(entries)), key=lambda number: number not in protected):
            self._look_at(number, number in protected)
        self.missing = sum(file.entry["size"] for file in self._incoming.values())
        self._chunks_left = sum(file.count for file in self._incoming.values())

    def _look_at(self, number: int, is_protected: bool) -> None:
        entry, path, old = self._entries[number], self._paths[number], None
        if not path:
            return
        with writing(path), contextlib.suppress(FileNotFoundError):
            old = os.stat(path)
        if old and not stat.S_ISREG(old.st_mode):
            raise Problem(f"{path} is not a regular file, so it is not replaced", "Choose another name, or remove it.")
        if not (old and has_stamp(entry, old.st_size, old.st_mtime_ns)):
            self._incoming[number] = Incoming(entry, self._origin, path, old, is_protected)
            if old and old.st_size != entry["size"]:
                self._incoming[number].refuse_if_protected()

    def prepare(self, transfer: str | None, key: str) -> str | None:
        """Make the folders and check for room. If another party fills this very folder, return its key instead."""
        parents = {os.path.dirname(file.path) for file in self._incoming.values()}
        for folder in sorted({self.path, *self._folders, *parents}):
            with writing(folder):
                os.makedirs(folder, exist_ok=True)
        other = self._leave_mark(transfer, key) if transfer and self._incoming else None
        if other is None and self._incoming:
            require_room(self.path, self._room_needed())
        return other

    def _room_needed(self) -> int:
        """A file of the right size probably needs none. Others stand beside the old one until they are whole."""
        new = [file for file in self._incoming.values() if not file.old]
        resized = [(file, file.old.st_size) for file in self._incoming.values() if file.old]
        resized = [(file, old) for file, old in resized if old != file.entry["size"]]
        growth = sum(max(0, file.room_needed - old) for file, old in resized)
        overlap = max((min(file.room_needed, old) for file, old in resized), default=0)
        return sum(file.room_needed for file in new) + growth + overlap

    def _leave_mark(self, transfer: str, key: str) -> str | None:
        """Making a link is atomic on NFS too, and the link holds its maker's key."""
        names = digest_of(os.fsencode("\0".join(entry["name"] for entry in self._entries))).hex()[:16]
        prefix = os.path.join(self.path, f"{OWN_PREFIX}{names}-")
        mark = f"{prefix}{transfer}"
        try:
            os.symlink(key, mark)
        except FileExistsError:
            return os.readlink(mark)
        except OSError:  # a folder that is only compared may be read-only
            return None
        self._mark = mark
        for other in glob.glob(glob.escape(prefix) + "*"):
            if other.rpartition("-")[0] != mark.rpartition("-")[0]:  # of a host that lost its power
                with contextlib.suppress(OSError):
                    os.unlink(other)
        return None

    def read(self, asker: str, file: int, chunk: int, wait: float) -> tuple[bytes, bytes] | None:
        incoming, path = self._incoming.get(file), self._paths[file]
        if not path:
            raise Problem(f"it does not hold {self._entries[file]['name']}")
        if incoming is None:
            data = read_chunk(path, self._entries[file], chunk, steady=True)
            return digest_of(data), data
        with self._changed:
            digest = self._changed.wait_for(lambda: incoming.digest(chunk), wait)
        return (digest, incoming.read(chunk)) if digest else None

    def finish(self) -> Outcome:
        written = sorted(number for number, file in self._incoming.items() if file.was_written)
        unstamped = sorted(number for number, file in self._incoming.items() if file.is_unstamped)
        return {"received": self._received, "written": written, "unstamped": unstamped, "status": 0, "output": ""}

    def close(self) -> None:
        super().close()
        if self._mark:
            with contextlib.suppress(OSError):
                os.unlink(self._mark)
        for file in self._incoming.values():
            with contextlib.suppress(OSError):
                file.close()

    def _lacking(self) -> Iterator[tuple[int, int, int]]:
        for number, file in self._incoming.items():
            for chunk in range(file.count):
                if not file.digest(chunk):
                    yield number, chunk, length_of(chunk, file.entry["size"])

    def _have(self, file: int, chunk: int) -> list[bytes]:
        with writing(self._incoming[file].path):
            return self._incoming[file].have(chunk)

    def _store(self, ask: Ask, digest: bytes, data: bytes | None) -> None:
        file = self._incoming[ask["file"]]
        with writing(file.path):
            is_new = file.store(ask, digest, data)
        if is_new:
            with self._changed:
                self._chunks_left -= 1
                self._count(length_of(ask["chunk"], file.entry["size"]), was_sent=data is not None)

    def _is_whole(self) -> bool:
        return not self._chunks_left
