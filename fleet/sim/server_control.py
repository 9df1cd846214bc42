"""Starts and stops a simulation's SSH server, and chooses its /24 on loopback.

A server that an older release started may still be running. So the files that it shares with this module keep
their names (`lock`, `lease`, `serving`, `site.json`), and so does `sandbox.py`, which it runs by path.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from fleet import assets
from fleet.errors import BadInput, Failed, Unreachable
from fleet.inventory import Ssh
from fleet.remote.lifecycle.procs import tcp_sockets
from fleet.remote.store import read_record, write_record
from fleet.sim.host_files import write_files

MAX_ADDRESSES = 253  # .254 is the server's


def folder_of(name: str) -> Path:
    folder = assets.home() / "sim" / name
    if ":" in str(folder):
        raise BadInput(f"{folder} has a colon, so it cannot go on PATH", fix="Set FLEET_HOME to another folder.")
    return folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold this to change the folder or to start the server. The server holds it while it decides to exit."""
    folder.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def ensure_server(folder: Path, addresses: list[str]) -> tuple[Ssh, dict[str, str]]:
    """Starts the server if it is not running. Returns how to log in, and the simulated address for each real one."""
    wanted = list(dict.fromkeys(addresses))
    if len(wanted) > MAX_ADDRESSES:
        raise BadInput(f"--sim takes up to {MAX_ADDRESSES} addresses, not {len(wanted)}", fix="Use fewer hosts.")
    record = read_record(str(folder / "site.json")) or {}
    known = list(dict.fromkeys([*record.get("addresses", []), *wanted]))  # known hosts keep their addresses
    if len(known) > MAX_ADDRESSES:
        known = wanted
    host_key = _keys(folder)
    (folder / "lease").touch()
    subnet = record["subnet"] if record and _serving(folder) else _start_anywhere(folder, record.get("subnet"))
    write_record(str(folder / "site.json"), {"subnet": subnet, "addresses": known})
    host, port = _server_address(subnet)
    write_files(folder, {"known_hosts": f"[{host}]:{port} {host_key}\n"})
    ssh = Ssh(host=host, port=port, key=str(folder / "key"), known_hosts=str(folder / "known_hosts"))
    return ssh, {address: f"{subnet}.{known.index(address) + 1}" for address in wanted}


def wake(name: str) -> None:
    """Starts the simulation's server on its earlier address, if it is not running."""
    folder = folder_of(name)
    record = read_record(str(folder / "site.json"))
    if record is None:
        raise Unreachable(f"the simulated hosts of {name} are gone from {folder}", fix="Run `fleet up --sim` again.")
    with locked(folder):
        (folder / "lease").touch()
        if not _serving(folder) and not _start(folder, record["subnet"]):
            host, port = _server_address(record["subnet"])
            problem = f"the simulated hosts of {name} cannot be reached: another program has {host}:{port}"
            raise Unreachable(problem, fix="Stop that program, or run `fleet up --sim` again.")


def retire(name: str) -> None:
    """Tells the server to end when its last connection closes. The folders and their logs stay."""
    folder = folder_of(name)
    (folder / "lease").unlink(missing_ok=True)
    patient = Retrying(retry=retry_if_result(bool), stop=stop_after_delay(2), wait=wait_fixed(0.03))
    patient.copy(retry_error_callback=lambda _: None)(_serving, folder)


def _keys(folder: Path) -> str:
    """Make the client's and the server's keys once. Returns the server's, as known_hosts writes it."""
    if not (folder / "host_key.pub").exists():
        import paramiko

        for name in ("key", "host_key"):
            key = paramiko.ECDSAKey.generate()
            key.write_private_key_file(str(folder / name))
            write_files(folder, {f"{name}.pub": f"{key.get_name()} {key.get_base64()}"})
    return (folder / "host_key.pub").read_text()


def _server_address(subnet: str) -> tuple[str, int]:
    """Where a subnet's server listens. Whoever holds that socket owns the subnet, among all users of the machine."""
    return f"{subnet}.254", 10000 + hashlib.sha256(subnet.encode()).digest()[0]


def _serving(folder: Path) -> bool:
    try:
        with (folder / "serving").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:  # the server holds this lock for as long as it runs
        return True
    except FileNotFoundError:
        return False
    return False


def _start_anywhere(folder: Path, before: str | None) -> str:
    if before and (not _has_listeners(before) or _has_processes(folder)) and _start(folder, before):
        return before
    for attempt in range(100):
        x, y = hashlib.sha256(os.fsencode(f"{folder} {attempt}")).digest()[:2]
        subnet = f"127.{10 + x % 240}.{y}"
        if not _has_listeners(subnet) and _start(folder, subnet):
            return subnet
    raise Failed("--sim cannot listen on any 127.x.y.0/24", fix="It needs Linux, with the loopback interface up.")


def _has_listeners(subnet: str) -> bool:
    """Engines can outlive their server. The subnet is in use for as long as one of them listens."""
    return any(each.listening and each.address.startswith(subnet + ".") for each in tcp_sockets())


def _has_processes(folder: Path) -> bool:
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if os.fsencode(f"FLEET_ROOT={folder}/") in environ.read_bytes():
                return True
    return False


def _start(folder: Path, subnet: str) -> bool:
    """Hand a listening socket to a new server. Clients can connect at once, as the socket queues them."""
    try:
        listener = socket.create_server(_server_address(subnet), backlog=256)
    except OSError:
        return False
    with listener, (folder / "serving").open("a") as serving, (folder / "server.log").open("w") as log:
        fcntl.flock(serving, fcntl.LOCK_EX)
        passed = (listener.fileno(), serving.fileno())
        # It is run by path, so that it need not import fleet. sh starts it, so that it is not our child.
        server = [sys.executable, str(Path(__file__).with_name("server.py")), str(folder), *map(str, passed)]
        subprocess.run(
            ["sh", "-c", '"$@" &', "sh", *server],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=passed,
            start_new_session=True,
            check=True,
        )
    return True
