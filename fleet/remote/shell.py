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

    Job = subprocess.Popen[bytes]
    Output = Generator["dict[str, Any] | None", None, None]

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
_starting: list[None] = []
_closing = False


def run(
    argv: Sequence[str],
    env: Mapping[str, str | None] | None = None,
    cwd: str | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
) -> Completed:
    kept = {"out": bytearray(), "err": bytearray()}
    result = {"rc": 0, "cut": False}
    for item in _output(argv, env, cwd, stdin, timeout):
        for name, value in (item or {}).items():
            if name == "rc":
                result["rc"] = value
                continue
            kept[name] += value
            if len(kept[name]) > MAX_OUTPUT_BYTES:
                del kept[name][:-MAX_OUTPUT_BYTES]
                result["cut"] = True
    if result["cut"]:
        kept["err"] += b"fleet kept only the last %d MiB of this output\n" % (MAX_OUTPUT_BYTES >> 20)
    return Completed(result["rc"], kept["out"].decode(errors="replace"), kept["err"].decode(errors="replace"))


def lines(
    argv: Sequence[str],
    env: Mapping[str, str | None] | None = None,
    cwd: str | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
) -> Output:
    """{"out": bytes} and {"err": bytes}, cut at line ends, then {"rc": n}; None while it waits."""
    held = {"out": b"", "err": b""}
    with contextlib.closing(_output(argv, env, cwd, stdin, timeout)) as output:
        for item in output:
            if item is None:
                yield None
            elif "rc" in item:
                yield from ({name: rest} for name, rest in held.items() if rest)
                yield item
            else:
                ((name, data),) = item.items()
                data = held[name] + data
                end = len(data) if len(data) > _CHUNK_BYTES else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                held[name] = data[end:]
                yield {name: data[:end]} if end else None


def attached(argv: Sequence[str], helper_pid: int) -> None:
    """Give this process's own channel to a command, and end it if the channel or the helper goes."""
    import threading

    def watch() -> None:
        hang_up = select.poll()
        hang_up.register(1, 0)
        while not hang_up.poll(1000) and os.path.exists(f"/proc/{helper_pid}"):
            pass
        stop_all()

    exit_on_signals()
    try:
        job = _start(argv)
    except (OSError, ValueError) as error:
        rc, reason = _not_started(argv, error)
        os.write(2, reason)
        os._exit(rc)
    watcher = threading.Thread(target=watch, daemon=True)
    try:
        watcher.start()
        rc = _exit_code(job.wait())
    except SystemExit:
        stop_all()
        raise
    if _closing:
        watcher.join()
    os._exit(rc)


def exit_on_signals() -> None:
    """Turn the first TERM, HUP or INT into SystemExit, so that there is time to clean up."""

    def leave(number: int, frame: object) -> None:
        if not _closing:
            sys.exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, leave)


def stop_all() -> None:
    """End every job, and start no more."""
    global _closing
    _closing = True
    deadline = time.monotonic() + GRACE_SECONDS
    while _starting and time.monotonic() < deadline:
        time.sleep(0.01)
    _stop(list(_jobs))


def _start(argv: Sequence[str], **options: Any) -> Job:
    _starting.append(None)
    try:
        if _closing or not argv:
            raise ValueError("the connection is closing" if argv else "the command is empty")
        job = subprocess.Popen(argv, start_new_session=True, bufsize=0, **options)
        _jobs.add(job)
        return job
    finally:
        _starting.pop()


def _output(
    argv: Sequence[str], env: Mapping[str, str | None] | None, cwd: str | None, stdin: bytes, timeout: float | None
) -> Output:
    merged = {name: value for name, value in {**os.environ, **env}.items() if value is not None} if env else None
    source = subprocess.PIPE if stdin else subprocess.DEVNULL
    try:
        if cwd:
            os.stat(cwd)  # on a hung file system, wait here: a child that waited there would hold the helper's locks
        job = _start(argv, env=merged, cwd=cwd, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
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


def _exchange(job: Job, stdin: memoryview, deadline: float) -> Output:
    """Feed and drain a job until its output closes, its time is up, or only what it left in the background is there."""
    assert job.stdout and job.stderr
    names = {job.stdout.fileno(): "out", job.stderr.fileno(): "err"}
    poller = select.poll()
    for descriptor in names:
        poller.register(descriptor, select.POLLIN)
    if job.stdin:
        os.set_blocking(job.stdin.fileno(), False)
        poller.register(job.stdin, select.POLLOUT)
    ended = False
    while names or stdin:
        if not ended and job.poll() is not None:
            ended, deadline = True, time.monotonic() + 1
        last_round = time.monotonic() >= deadline
        ready = poller.poll(0 if last_round else _TICK_SECONDS * 1000)
        for descriptor, _ in ready:
            if descriptor in names:
                data = os.read(descriptor, _CHUNK_BYTES)
                if data:
                    yield {names[descriptor]: data}
                else:
                    poller.unregister(descriptor)
                    del names[descriptor]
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


def _stop(jobs: list[Job]) -> None:
    """TERM, wait, KILL."""
    left = [job for job in jobs if _signal(job, signal.SIGTERM)]
    deadline = time.monotonic() + GRACE_SECONDS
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
