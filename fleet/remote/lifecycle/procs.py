"""Find and stop the processes of one attempt. Nothing is ever matched by name, port or stored pid.

This file imports no sibling, because it also runs alone inside containers (see `main`).
"""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from typing import TYPE_CHECKING, Iterator, NamedTuple

if TYPE_CHECKING:
    from typing import TypedDict

    class Listeners(TypedDict):
        """The addresses on which a port is listened on."""

        ours: list[str]
        others: list[str]
        unsure: bool  # one of ours has changed user, so all of the port's sockets were taken for ours


TOKEN = "FLEET_TOKEN"
KEEPER = "FLEET_KEEPER"  # marks a supervisor, which has to outlive what it looks after
KILL_WAIT = 60  # a killed worker can spend this long in the driver, giving memory back
TERM_AGAIN = 3  # vLLM loses a TERM that arrives while its engine starts
RECENT_SECONDS = 30
PR_SET_CHILD_SUBREAPER = 36


def _stat(pid: int) -> tuple[int, int] | None:
    """The parent and start time of a process that is still running."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    # A zombie with threads left has not released its memory or sockets yet.
    if len(fields) < 20 or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return int(fields[1]), int(fields[19])


class Table:
    """The processes that /proc lists at one moment."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.started: dict[int, int] = {}
        self.children: dict[int, list[int]] = {}
        self.marked: dict[bytes, list[int]] = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            found = _stat(pid)
            if found is None:
                continue
            self.children.setdefault(found[0], []).append(pid)
            self.started[pid] = found[1]
            with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
                for entry in file.read().split(b"\0"):
                    if entry.startswith(b"FLEET_"):
                        self.marked.setdefault(entry, []).append(pid)

    def carriers(self, variable: str, token: str) -> list[int]:
        return self.marked.get(f"{variable}={token}".encode(), [])

    def ours(self, token: str) -> dict[int, int]:
        """Start times by pid, oldest first: the supervisor's descendants, and whatever carries the token."""
        keepers = self.carriers(KEEPER, token)
        found: set[int] = set()
        waiting = keepers + self.carriers(TOKEN, token)
        while waiting:
            pid = waiting.pop()
            if pid not in found:
                found.add(pid)
                waiting += self.children.get(pid, [])
        return {pid: self.started[pid] for pid in sorted(found - set(keepers), key=lambda p: (self.started[p], p))}


_tables: list[Table] = []  # the latest
_scanning = threading.Lock()


def table_since(moment: float) -> Table:
    """A table that is no older than this. A host's ranks are asked about together, and so share one scan of /proc."""
    with _scanning:
        if not _tables or _tables[0].began < moment:
            _tables[:] = [Table()]
        return _tables[0]


def _running(processes: dict[int, int]) -> dict[int, int]:
    """Those that still run. A pid with another start time has been given to another process."""
    now = {pid: _stat(pid) for pid in processes}
    return {pid: found[1] for pid, found in now.items() if found and found[1] == processes[pid]}


def send(processes: dict[int, int], number: int) -> None:
    for pid, started in processes.items():
        if _running({pid: started}):
            with contextlib.suppress(OSError):
                os.kill(pid, number)


def stop(token: str, grace: float) -> list[int]:
    """TERM, wait, KILL, verify. Returns the pids that are still there."""
    began = time.monotonic()
    next_term = began
    seen: dict[int, int] = {}  # remembered, since a child can lose both its parent and its environment
    while True:
        seen = {**_running(seen), **table_since(time.monotonic()).ours(token)}
        now = time.monotonic()
        if not seen or now > began + grace + KILL_WAIT:
            return list(seen)
        if now >= began + grace:
            send(seen, signal.SIGKILL)
        elif now >= next_term:
            send(seen, signal.SIGTERM)
            send(seen, signal.SIGCONT)
            next_term = now + TERM_AGAIN
        time.sleep(0.05)


class TcpSocket(NamedTuple):
    address: str
    port: int
    listening: bool
    uid: int
    inode: str


def tcp_sockets() -> Iterator[TcpSocket]:
    """Every TCP socket of this network namespace that listens, is connected or waits to close."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table) as file:
            file.readline()  # the heading
            for fields in map(str.split, file):
                words, _, port = fields[1].partition(":")
                packed = b"".join(struct.pack("=I", int(words[i : i + 8], 16)) for i in range(0, len(words), 8))
                yield TcpSocket(_address(packed), int(port, 16), fields[3] == "0A", int(fields[7]), fields[9])


def _address(packed: bytes) -> str:
    address = ipaddress.ip_address(packed)
    return str(getattr(address, "ipv4_mapped", None) or address)


def listening(port: int) -> dict[str, str]:
    """The address of every socket that listens on a port, by inode."""
    try:
        sockets = list(_listeners_by_netlink())
    except OSError:  # a kernel without tcp_diag, or a sandbox
        sockets = list(tcp_sockets())
    return {each.inode: each.address for each in sockets if each.listening and each.port == port}


def _listeners_by_netlink() -> Iterator[TcpSocket]:
    """As `ss` asks; see sock_diag(7).

    A gate asks up to 30 times a second for each process that starts. Reading /proc/net/tcp walks the kernel's whole
    table of connections: with 262,144 buckets and an idle host that took 8.6 ms of CPU, and this took 0.09 ms.
    """
    import socket

    diag, by_family, dump_request, listen = 4, 20, 0x301, 1 << 10
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, diag) as kernel:
            kernel.send(struct.pack("=IHH8xBBxxI48x", 72, by_family, dump_request, family, socket.IPPROTO_TCP, listen))
            data = kernel.recv(65536)
            while struct.unpack_from("=H", data, 4)[0] == by_family:
                length, port, address, uid, inode = struct.unpack_from("=I16x2s2x16s40xII", data)
                yield TcpSocket(_address(address[:size]), int.from_bytes(port, "big"), True, uid, str(inode))
                data = data[length:] or kernel.recv(65536)
            if any(data[16:20]):  # the last message holds an error number
                raise OSError("sock_diag failed")


def listeners(token: str, port: int) -> Listeners:
    """The addresses on which this attempt, and anything else, listens on a port."""
    before = listening(port)
    if not before:
        return {"ours": [], "others": [], "unsure": False}
    now = time.monotonic()
    found = _owned(before, port, _running(table_since(now - RECENT_SECONDS).ours(token)))
    # A recent table is enough to show that a socket is ours, but not that it is another's.
    return _owned(before, port, table_since(now).ours(token)) if found["others"] else found


def _owned(before: dict[str, str], port: int, pids: dict[int, int]) -> Listeners:
    links = set()
    hidden = False
    for pid in pids:
        try:
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    links.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        except PermissionError:
            hidden = True  # one of ours changed user, so any of these sockets may be its own
        except OSError:
            continue
    found: Listeners = {"ours": [], "others": [], "unsure": hidden}
    for inode in before.keys() & listening(port).keys():
        if hidden or f"socket:[{inode}]" in links:
            found["ours"].append(before[inode])
        else:
            found["others"].append(before[inode])
    return found


def spawn_kept(
    argv: list[str] | list[bytes], token: str, stdin: bytes, capture: bool = False
) -> subprocess.Popen[bytes]:
    """Start a child whose orphans come to this process, and feed it `stdin`. Its input stays open."""
    with contextlib.suppress(ImportError):  # without ctypes, the token alone finds the orphans
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # not SIG_IGN, which the child would inherit
    env = {name: value for name, value in os.environ.items() if name != KEEPER}
    env[TOKEN] = token
    stdout, stderr = (subprocess.PIPE, subprocess.STDOUT) if capture else (None, None)
    child = subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, start_new_session=True)
    assert child.stdin
    with contextlib.suppress(OSError):
        child.stdin.write(stdin)
        child.stdin.flush()
    return child


def reap_until(child: subprocess.Popen[bytes]) -> int:
    """Reap orphans until the child ends. A signal is a negative status."""
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            child.returncode = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            return child.returncode


def keep(token: str, grace: float, argv: list[str]) -> int:
    """Run a script in a container that holds other work too, and end all of it when the supervisor goes away.

    Standard input has a size, a script of that size and a line with the API key. They are passed on to `argv`.
    """
    size = sys.stdin.buffer.readline()
    script = sys.stdin.buffer.read(int(size or 0))
    secret = sys.stdin.buffer.readline()
    if not secret.endswith(b"\n"):
        return 1
    child = spawn_kept(argv, token, size + script + secret)

    def stop_at_end_of_input() -> None:
        os.read(0, 1)
        stop(token, grace)

    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    status = reap_until(child)
    stop(token, 1)
    return status if status >= 0 else 128 - status


def main(verb: str, arguments: str) -> None:
    if verb == "keep":
        sys.exit(keep(*json.loads(arguments)))
    function = stop if verb == "stop" else listeners
    print(json.dumps(function(*json.loads(arguments))))


if __name__ == "__main__":
    main(*sys.argv[1:])
