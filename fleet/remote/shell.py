"""Commands. Each is a process group of its own, which a timeout, a cancel or a disconnect ends whole."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator, Mapping, NamedTuple, Sequence

    from fleet.remote.channel.types import Output

    Job = subprocess.Popen[bytes]
    Outputs = Generator["Output | None", None, None]

    class Completed(NamedTuple):
        rc: int
        stdout: str
        stderr: str
else:
    from collections import namedtuple

    Completed = namedtuple("Completed", "rc stdout stderr")

TIMED_OUT, CANNOT_START, NOT_FOUND = 124, 126, 127
GRACE_SECONDS = 2.0
MAX_OUTPUT_BYTES = 64 * 1024 * 1024
_TICK_SECONDS = 0.2
_CHUNK_BYTES = 1024 * 1024

_jobs: set[Job] = set()
_starting: list[None] = []  # an entry for each job that is being started; a list needs no lock
_closing = False


def run(
    argv: Sequence[str],
    env: Mapping[str, str | None] | None = None,
    cwd: str | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
) -> Completed:
    stdout, stderr = bytearray(), bytearray()
    rc, was_cut = 0, False
    for item in filter(None, output(argv, env, cwd, stdin, timeout)):
        rc = item.get("rc", rc)
        stdout += item.get("out", b"")
        stderr += item.get("err", b"")
        for kept in (stdout, stderr):
            if len(kept) > MAX_OUTPUT_BYTES:
                del kept[:-MAX_OUTPUT_BYTES]
                was_cut = True
    if was_cut:
        stderr += b"fleet kept only the last %d MiB of this output\n" % (MAX_OUTPUT_BYTES >> 20)
    return Completed(rc, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def lines(
    argv: Sequence[str],
    env: Mapping[str, str | None] | None = None,
    cwd: str | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
) -> Outputs:
    """Like `output`, but cut at line ends."""
    out = err = b""  # the lines that have not ended yet
    with contextlib.closing(output(argv, env, cwd, stdin, timeout)) as items:
        for item in items:
            if item is None:
                yield None
            elif "out" in item:
                whole, out = _split_at_last_line_end(out + item["out"])
                yield {"out": whole} if whole else None
            elif "err" in item:
                whole, err = _split_at_last_line_end(err + item["err"])
                yield {"err": whole} if whole else None
            else:
                if out:
                    yield {"out": out}
                if err:
                    yield {"err": err}
                yield item


def _split_at_last_line_end(data: bytes) -> tuple[bytes, bytes]:
    if len(data) > _CHUNK_BYTES:  # a line may never end
        return data, b""
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    return data[:end], data[end:]


def exit_on_signals() -> None:
    """Turn the first TERM, HUP or INT into SystemExit, so that there is time to clean up."""

    def leave(number: int, frame: object) -> None:
        if not _closing:
            sys.exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, leave)


def stop_all(grace: float = GRACE_SECONDS) -> None:
    """End every job, and start no more."""
    global _closing
    _closing = True
    deadline = time.monotonic() + GRACE_SECONDS
    while _starting and time.monotonic() < deadline:
        time.sleep(0.01)
    _stop(list(_jobs), grace)


def start(argv: Sequence[str], bufsize: int = 0, **options: Any) -> Job:
    """A job that ends with the helper at the latest."""
    _starting.append(None)
    try:
        if not argv:
            raise ValueError("the command is empty")
        if _closing:
            raise ValueError("the connection is closing")
        job = subprocess.Popen(argv, start_new_session=True, bufsize=bufsize, **options)
        _jobs.add(job)
        return job
    finally:
        _starting.pop()


def output(
    argv: Sequence[str],
    env: Mapping[str, str | None] | None = None,
    cwd: str | None = None,
    stdin: bytes | int = b"",
    timeout: float | None = None,
) -> Outputs:
    """What a command prints, as it arrives, and then its status. None while it waits. `stdin` may be a descriptor."""
    merged = {name: value for name, value in {**os.environ, **env}.items() if value is not None} if env else None
    if isinstance(stdin, int):
        source, stdin = stdin, b""
    else:
        source = subprocess.PIPE if stdin else subprocess.DEVNULL
    try:
        if cwd:
            os.stat(cwd)  # on a hung file system, wait here: a child that waited there would hold the helper's locks
        job = start(argv, env=merged, cwd=cwd, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except (OSError, ValueError) as error:
        rc, reason = _not_started(argv, error, cwd)
        yield {"err": reason}
        yield {"rc": rc}
        return
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    try:
        yield from _exchange(job, memoryview(stdin), deadline)
        while job.poll() is None and time.monotonic() < deadline:  # it closed its output and runs on
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(_TICK_SECONDS)
            yield None
    finally:
        unfinished = job.poll() is None
        if unfinished:
            _stop([job])
        _jobs.discard(job)
        for pipe in filter(None, (job.stdin, job.stdout, job.stderr)):
            pipe.close()
    if unfinished:
        yield {"err": f"{argv[0]}: timed out after {timeout:g} s\n".encode(errors="replace")}
    yield {"rc": TIMED_OUT if unfinished else _exit_code(job.returncode)}


def _exchange(job: Job, stdin: memoryview, deadline: float) -> Outputs:
    """Feed and drain a job until its output closes, its time is up, or only what it left in the background is there."""
    assert job.stdout and job.stderr
    stdout = job.stdout.fileno()
    readable = {stdout, job.stderr.fileno()}
    poller = select.poll()
    for descriptor in readable:
        poller.register(descriptor, select.POLLIN)
    if job.stdin:
        os.set_blocking(job.stdin.fileno(), False)
        poller.register(job.stdin, select.POLLOUT)
    ended = False
    while readable or stdin:
        if not ended and job.poll() is not None:
            ended, deadline = True, time.monotonic() + 1
        last_round = time.monotonic() >= deadline
        ready = poller.poll(0 if last_round else _TICK_SECONDS * 1000)
        for descriptor, _ in ready:
            if descriptor in readable:
                data = os.read(descriptor, _CHUNK_BYTES)
                if data:
                    yield {"out": data} if descriptor == stdout else {"err": data}
                else:
                    poller.unregister(descriptor)
                    readable.remove(descriptor)
            elif job.stdin:
                try:
                    stdin = stdin[os.write(descriptor, stdin) :]
                except BrokenPipeError:
                    stdin = stdin[:0]
                if not stdin:
                    poller.unregister(descriptor)
                    job.stdin.close()
        if last_round or (ended and not ready):
            return
        yield None


def _stop(jobs: list[Job], grace: float = GRACE_SECONDS) -> None:
    """TERM, wait, KILL."""
    left = [job for job in jobs if _signal(job, signal.SIGTERM)]
    deadline = time.monotonic() + grace
    while left and time.monotonic() < deadline:
        time.sleep(0.01)
        left = [job for job in left if _signal(job, 0)]
    for job in left:
        _signal(job, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(_TICK_SECONDS)


def _signal(job: Job, number: int) -> bool:
    """Whether anything of the job's group was there."""
    job.poll()
    try:
        os.killpg(job.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _not_started(argv: Sequence[str], error: Exception, cwd: str | None = None) -> tuple[int, bytes]:
    bad_folder = cwd is not None and not os.path.isdir(cwd)
    missing = isinstance(error, FileNotFoundError) and not bad_folder
    reason = "command not found" if missing else getattr(error, "strerror", None) or error
    subject = cwd if bad_folder else "".join(argv[:1])
    return NOT_FOUND if missing else CANNOT_START, f"{subject}: {reason}\n".encode(errors="replace")


def _exit_code(status: int) -> int:
    return 128 - status if status < 0 else status
