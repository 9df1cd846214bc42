"""One file on its way in. It is built under a hidden name, and takes its own only when it is whole."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import threading
import time

from fleet.remote.channel.calls import Problem
from fleet.remote.transfer.chunks import CHUNK, DIGEST_BYTES, chunks_in, digest_of, length_of
from fleet.remote.transfer.source import OWN_PREFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.transfer.types import Ask, FileEntry

LOCK_SECONDS = 30  # a helper whose link was cut holds its locks for 25 s more
_NONE = bytes(DIGEST_BYTES)
_IN_PARTIAL, _IN_OLD = range(2)  # the places in an ask's `have`


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written


class Incoming:
    """Chunks may already be in the partial file of an earlier run, or in the `old` file that this one replaces."""

    def __init__(
        self, entry: FileEntry, origin: str, path: str, old: os.stat_result | None, is_protected: bool
    ) -> None:
        self.entry, self.path, self.old, self.is_protected = entry, path, old, is_protected
        # `path` may be a new name in each run, so the source's file names it.
        name = digest_of(os.fsencode(f"{os.getuid()}/{entry['name']}/{origin}")).hex()
        self.partial = os.path.join(os.path.dirname(path), f"{OWN_PREFIX}{name}.part")
        self.count = chunks_in(entry["size"])
        self.was_written = self.is_unstamped = False
        self._left = self.count
        self._digests = bytearray(self.count * DIGEST_BYTES)
        self._in_old = bytearray(self.count)
        self._descriptor: int | None = None
        self._resumable = 0  # the size of the partial file when we took it
        self._is_closed = False
        self._lock = threading.Lock()

    @property
    def room_needed(self) -> int:
        with contextlib.suppress(OSError):
            return max(0, self.entry["size"] - os.lstat(self.partial).st_blocks * 512)
        return self.entry["size"]

    def digest(self, chunk: int) -> bytes | None:
        """None until the chunk is here."""
        digest = bytes(self._digests[chunk * DIGEST_BYTES : (chunk + 1) * DIGEST_BYTES])
        return None if digest == _NONE else digest

    def read(self, chunk: int) -> bytes:
        if not self._in_old[chunk]:
            with contextlib.suppress(FileNotFoundError):  # it has its own name by now
                return self._read(self.partial, chunk)
        return self._read(self.path, chunk)

    def have(self, chunk: int) -> list[bytes]:
        with self._lock:
            if self._left and self._descriptor is None and os.path.lexists(self.partial):
                self._open()
        sizes = ((self.partial, self._resumable), (self.path, self.old.st_size if self.old else -1))
        found = [b"", b""]
        end = chunk * CHUNK + length_of(chunk, self.entry["size"])
        for place, (path, size) in enumerate(sizes):
            if end <= size and (size or place == _IN_OLD):
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    found[place] = digest_of(self._read(path, chunk))
        return found if any(found) else []

    def store(self, ask: Ask, digest: bytes, data: bytes | None) -> bool:
        """Whether the chunk is new. The last one completes the file."""
        chunk = ask["chunk"]
        with self._lock:
            if self.digest(chunk):
                return False
            if data is not None:
                self.refuse_if_protected()
                write_at(self._open(), data, chunk * CHUNK)
            self._in_old[chunk] = data is None and digest == ask["have"][_IN_OLD]
            self._digests[chunk * DIGEST_BYTES : (chunk + 1) * DIGEST_BYTES] = digest
            self._left -= 1
            if not self._left:
                self._complete()
            return True

    def refuse_if_protected(self) -> None:
        if self.is_protected and self.old:
            fix = "An engine may be using it. Use another folder, or remove the file."
            raise Problem(f"{self.path} differs from the source, and did not come from it", fix, refused=True)

    def close(self) -> None:
        """What has come stays for the next run."""
        self._is_closed = True
        with self._lock:
            self._release()

    def _read(self, path: str, chunk: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(chunk * CHUNK)
            return file.read(length_of(chunk, self.entry["size"]))

    def _complete(self) -> None:
        times = (time.time_ns(), self.entry["mtime"])
        if self.old and self.old.st_size == self.entry["size"] and all(self._in_old):
            if self._descriptor is not None:
                os.unlink(self.partial)
            try:
                os.utime(self.path, ns=times)
            except OSError:
                self.is_unstamped = True
        else:
            self.refuse_if_protected()
            self._replace(self._open(), times)
        self._release()

    def _replace(self, descriptor: int, times: tuple[int, int]) -> None:
        for chunk in range(self.count):
            if self._in_old[chunk]:
                data = self._read(self.path, chunk)
                if digest_of(data) != self.digest(chunk):
                    raise Problem(f"{self.path} changed while it was being mended", "Run it again.")
                write_at(descriptor, data, chunk * CHUNK)
        os.ftruncate(descriptor, self.entry["size"])
        if self.old:
            with contextlib.suppress(PermissionError):
                os.fchown(descriptor, self.old.st_uid, self.old.st_gid)
            with contextlib.suppress(PermissionError):
                os.fchmod(descriptor, stat.S_IMODE(self.old.st_mode))
        if self.count > 1:  # after a power cut, it must not have the right size and time, and holes
            os.fsync(descriptor)
        with contextlib.suppress(PermissionError):
            os.utime(self.partial, ns=times)
        os.replace(self.partial, self.path)
        self.was_written = True

    def _open(self) -> int:
        """The partial file, locked. The caller holds `_lock`."""
        deadline = time.monotonic() + LOCK_SECONDS
        mode = (self.old.st_mode if self.old else self.entry["mode"]) & 0o777 | 0o600
        while self._descriptor is None:
            if self._is_closed or time.monotonic() > deadline:
                raise Problem(f"another command is writing {self.path}", "Run it again when that has ended.", True)
            descriptor = os.open(self.partial, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
            if try_to_lock(descriptor, self.partial):
                self._descriptor = descriptor
                self._require_ours(os.fstat(descriptor))
            else:
                os.close(descriptor)
                time.sleep(0.1)
        return self._descriptor

    def _require_ours(self, found: os.stat_result) -> None:
        """In a folder such as /tmp, anyone can take the name first."""
        if os.stat(os.path.dirname(self.partial)).st_mode & stat.S_ISVTX and found.st_uid != os.geteuid():
            self._release()
            raise Problem(f"{self.partial} belongs to another user", "Remove it.", refused=True)
        self._resumable = found.st_size

    def _release(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)


def try_to_lock(descriptor: int, path: str) -> bool:
    """False if another holds the file, or has just renamed it. A file system without locks says True."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return True
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False
