"""Save what a restart would destroy, in the attempt's folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from fleet.remote import shell, store
from fleet.remote.lifecycle import exec as remote_exec
from fleet.remote.lifecycle import procs, readiness, runtime
from fleet.remote.lifecycle.attempt import Attempt, attempts_of, latest
from fleet.remote.watch.vitals import status_of, text_of
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.channel.types import Output

FOLDER = "evidence"
SECONDS = 30  # for all of it
METRICS_SECONDS = 5
MAX_BYTES = 1 << 20  # of each file
DMESG_LINES = 200

# Two dumps tell a process that is stuck from one that loops. A plain dump fails on a stopped process.
_DUMP = """
command -v py-spy >/dev/null || { echo "py-spy is not installed, so there are no stacks."; exit; }
for round in 1 2; do
    for pid in %s; do echo "== pid $pid, dump $round"; py-spy dump --nonblocking --pid $pid 2>&1; done
    sleep 0.5
done
"""


@work("saving the evidence of", limit="slow", hung="disk or docker", shows="process")
def save(name: str, process: str, why: str, smi: list[str], smi_folders: list[str]) -> str:
    """Returns the folder. `smi` is the command that lists the chips, if the hardware has one."""
    attempt = latest(name, process)
    folder = attempt.path(FOLDER)
    if os.path.isdir(folder):  # an earlier repair did not get as far as a new attempt, but may have sent signals
        return folder
    os.mkdir(folder, 0o700)
    pids = [] if attempt.from_another_boot else list(procs.Table().ours(attempt.token))
    sources: dict[str, Callable[[], str]] = {
        "why": lambda: f"{time.strftime('%Y-%m-%d %H:%M:%S %z')} {why}\n",
        "dmesg": lambda: "".join(_output(["dmesg"]).splitlines(keepends=True)[-DMESG_LINES:]),
    }
    if smi:
        program = shutil.which(smi[0], path=os.pathsep.join([os.environ.get("PATH", ""), *smi_folders]))
        sources[smi[0]] = lambda: _output([program or smi[0], *smi[1:]])
    if pids:
        sources["threads"] = lambda: "".join(map(_threads, pids))
        sources["stacks"] = lambda: _stacks(attempt, pids)
    if attempt.running and attempt.spec.get("port"):
        sources["metrics"] = lambda: _metrics(attempt)
    _write_all(folder, sources)
    return folder


def _write_all(folder: str, sources: dict[str, Callable[[], str]]) -> None:
    """Each has a thread, which is given up in the end: a tool that waits in the driver cannot even be killed."""

    def write(name: str) -> None:
        try:
            text = sources[name]()
        except OSError as error:
            text = f"This could not be read: {error}\n"
        with contextlib.suppress(OSError):
            store.write_bytes(os.path.join(folder, f"{name}.txt"), text.encode(errors="replace")[:MAX_BYTES])

    threads = [threading.Thread(target=write, args=(name,), daemon=True) for name in sources]
    deadline = time.monotonic() + SECONDS + 5
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


def _output(argv: list[str]) -> str:
    return _text(shell.output(argv, timeout=SECONDS))


def _text(parts: Iterable[Output | None]) -> str:
    """What a command printed, even if it then ran out of time."""
    data = b""
    for part in filter(None, parts):
        data = (data + part.get("out", b"") + part.get("err", b""))[-MAX_BYTES:]
    return data.decode(errors="replace")


def _threads(pid: int) -> str:
    """Each thread's state, and where in the kernel it waits."""
    lines = [f"== pid {pid} {status_of(pid).get('Name', '')}\n"]
    with contextlib.suppress(OSError):
        for thread in sorted(map(int, os.listdir(f"/proc/{pid}/task"))):
            status, wchan = status_of(thread), text_of(f"/proc/{pid}/task/{thread}/wchan")
            lines.append(f"{thread}\t{status.get('Name')}\t{status.get('State')}\t{wchan}\n")
    return "".join(lines)


def _stacks(attempt: Attempt, pids: list[int]) -> str:
    """The host's py-spy also sees into containers. Without it, the one in the process's own environment is used."""
    if shutil.which("py-spy"):
        return _output(["sh", "-c", _DUMP % " ".join(map(str, pids))])
    if runtime.container_of(attempt):
        inside = [status_of(pid).get("NSpid", "").split() for pid in pids]
        pids = [int(numbers[-1]) for numbers in inside if len(numbers) > 1] or pids
    env = {"FLEET_COMMAND": _DUMP % " ".join(map(str, pids))}
    return _text(remote_exec.run(attempt.deployment, attempt.id, env, b"", SECONDS))


def _metrics(attempt: Attempt) -> str:
    parts = readiness.request(attempt.deployment, attempt.id, "/metrics", None, "", METRICS_SECONDS, None)
    return b"".join(part.get("data") or part.get("error", "").encode() for part in parts).decode(errors="replace")


@work("using fleet's records in /var/tmp")
def saved(name: str, process: str) -> dict[str, bytes]:
    """The evidence of every kept attempt, as ATTEMPT/FILE."""
    found = {}
    for attempt in map(Attempt, attempts_of(name, process)):
        folder = attempt.path(FOLDER)
        if not os.path.isdir(folder):
            continue
        for entry in sorted(os.listdir(folder)):
            with contextlib.suppress(OSError), open(os.path.join(folder, entry), "rb") as file:
                found[f"{attempt.number}/{entry}"] = file.read(MAX_BYTES)
    return found
