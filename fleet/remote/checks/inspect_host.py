"""Look at a host before a launch. Nothing is changed, and nothing is judged here."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import glob
import ipaddress
import os
import pwd
import re
import shutil
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Sequence

from fleet.remote import shell, store

TOOL_SECONDS = 30
DIAL_SECONDS = 3
NETWORK_TOOL_FOLDERS = ("/usr/local/bin", "/usr/local/sbin", "/usr/local/Ascend/driver/tools")
LISTEN = "0A"
SIOCGIFFLAGS, SIOCGIFADDR = 0x8913, 0x8915


def look(
    address: str,
    ports: list[int],
    peers: list[list[Any]],
    linked: list[int],
    super_pod: bool = False,
    smi_queries: Sequence[list[str]] = (),
    smi_folders: Sequence[str] = (),
    device_nodes: str = "",
    driver_file: str = "",
) -> dict[str, Any]:
    """The fields of facts.HostFacts. `linked` are the chips that talk to other hosts, perhaps in a `super_pod`.

    The last four come from the hardware's description. `device_nodes` is a glob pattern.
    """
    with ThreadPoolExecutor(24) as pool:
        smi = pool.submit(npu_smi, smi_queries, smi_folders) if smi_queries else None
        has_address = _has_address(address)
        # An inventory that has this host wrong is no guide to whom it should dial.
        dials = {peer: pool.submit(_dial, peer, port) for peer, port in peers if has_address}
        tool = _program("hccn_tool")
        hccn = {str(chip): pool.submit(_hccn, tool, chip, super_pod) for chip in linked if tool}
        facts = {**_system(device_nodes, driver_file), "nics": _nics(), "has_address": has_address}
        facts["sockets"] = _sockets(address, ports)
        facts["hccn"] = {chip: job.result() for chip, job in hccn.items()} if tool else None
        facts["unreached"] = {peer: job.result() for peer, job in dials.items() if job.result()}
        facts.update(smi.result() if smi else {})
    if super_pod:
        facts["spod_info"] = _spod_info(facts.get("npu_map", ""))
    facts["commands"] = {pid: _describe(pid) for pid in re.findall(r"\| (\d+) +\|", facts.get("npu_smi") or "")}
    return facts


def npu_smi(queries: Sequence[list[str]], folders: Sequence[str]) -> dict[str, Any]:
    """Runs the hardware's tool. The first query lists the chips, and a second one, if any, gives their ids."""
    program = _program(queries[0][0], folders)
    if not program:
        return {"npu_smi": None, "npu_map": ""}
    with ThreadPoolExecutor(2) as pool:
        table, *ids = pool.map(_output, [[program, *query[1:]] for query in queries])
    return {"npu_smi": table, "npu_map": "".join(ids)}


def _spod_info(mapping: str) -> str:
    """All chips of a host are in one super pod, so the first that `npu-smi info -m` lists is asked."""
    first = re.search(r"(?m)^\s*(\d+)[ \t]+(\d+)[ \t]+\d", mapping)
    card, chip = first.groups() if first else ("0", "0")
    return _output([_program("npu-smi") or "npu-smi", "info", "-t", "spod-info", "-i", card, "-c", chip])


def ping(pairs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The chips ping at the same time, but each does its own in turn: two at once from one chip can fail."""
    tool = _program("hccn_tool") or "hccn_tool"

    def from_chip(chip: int) -> list[dict[str, Any]]:
        return [
            {**pair, "output": _output([tool, "-i", str(chip), f"-{pair['query']}", "-g", "address", pair["address"]])}
            for pair in pairs
            if pair["chip"] == chip
        ]

    with ThreadPoolExecutor(16) as pool:
        return [done for pings in pool.map(from_chip, sorted({pair["chip"] for pair in pairs})) for done in pings]


def remembered(key: str) -> dict[str, Any] | None:
    return store.read_record(os.path.join(store.user_dir(".probes", create=False), key))


def remember(key: str, record: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # it only saves time
        store.write_record(os.path.join(store.user_dir(".probes"), key), record)


def _program(name: str, folders: Sequence[str] = NETWORK_TOOL_FOLDERS) -> str | None:
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *map(store.host_path, folders)]))


def _output(argv: list[str]) -> str:
    done = shell.run(argv, timeout=TOOL_SECONDS)
    return done.stdout + done.stderr


def _hccn(tool: str, chip: int, super_pod: bool) -> dict[str, str]:
    queries = ["link", "net_health", "tls"]
    if super_pod:
        queries.append("vnic")
    if f"address_{chip}=" not in (_text("/etc/hccn.conf") or ""):
        queries.append("ip")
    return {query: _output([tool, "-i", str(chip), f"-{query}", "-g"]) for query in queries}


def _read(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return None


def _text(path: str) -> str | None:
    return _read(store.host_path(path))


def _system(device_nodes: str, driver_file: str) -> dict[str, Any]:
    driver = re.search(r"(?m)^Version=(\S+)", _text(driver_file) or "") if driver_file else None
    nodes = glob.glob(glob.escape(store.host_path("/")) + device_nodes.lstrip("/")) if device_nodes else []
    logind = store.host_path("/etc/systemd/logind.conf")
    free = {}
    for path in ("/dev/shm", "/var/tmp"):
        with contextlib.suppress(OSError):
            free[path] = shutil.disk_usage(store.host_path(path)).free
    user = _user(os.getuid())
    return {
        "device_nodes": len(nodes),
        "driver": driver and driver.group(1),
        "hccn_conf": _text("/etc/hccn.conf"),
        "free_bytes": free,
        "logind": "\n".join(_read(each) or "" for each in [logind, *sorted(glob.glob(f"{logind}.d/*.conf"))]),
        "user": user,
        "lingers": os.path.exists(store.host_path(f"/var/lib/systemd/linger/{user}")),
    }


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _describe(pid: str) -> str:
    with contextlib.suppress(OSError):
        command = (_read(f"/proc/{pid}/cmdline") or "").split("\0")
        # The start of a command line says what it is; the rest may hold somebody's key.
        words = [word for word in command[:3] if word]
        shown = words[: next((n for n, word in enumerate(words) if word.startswith("--")), 3)]
        return f"{' '.join(' '.join(shown).split())[:80]}, user {_user(os.stat(f'/proc/{pid}').st_uid)}"
    return ""


def _nics() -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            request = struct.pack("256s", os.fsencode(name))
            nic = found[name] = {"up": False, "addresses": []}
            with contextlib.suppress(OSError):
                nic["up"] = bool(struct.unpack_from("H", fcntl.ioctl(probe, SIOCGIFFLAGS, request), 16)[0] & 1)
                nic["addresses"] = [socket.inet_ntoa(fcntl.ioctl(probe, SIOCGIFADDR, request)[20:24])]
    for fields in map(str.split, (_read("/proc/net/if_inet6") or "").splitlines()):
        if fields[5] in found:
            found[fields[5]]["addresses"].append(str(ipaddress.IPv6Address(int(fields[0], 16))))
    return found


def _bind_error(address: str, port: int) -> int | None:
    """Without SO_REUSEADDR, which would hide a server that has bound its port and is still loading."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(target)
    except OSError as error:
        return error.errno
    return None


def _has_address(address: str) -> bool | None:
    error = _bind_error(address, 0)
    return True if error is None else False if error == errno.EADDRNOTAVAIL else None


def _dial(address: str, port: int) -> str:
    try:
        socket.create_connection((address, port), DIAL_SECONDS).close()
    except ConnectionRefusedError:
        return ""  # a refusal came from there
    except OSError as error:
        return error.strerror or "no answer"
    return ""


def _sockets(address: str, ports: list[int]) -> list[dict[str, Any]]:
    found, seen = [], set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        for fields in map(str.split, (_read(table) or "").splitlines()[1:]):
            words, _, port = fields[1].partition(":")
            if int(port, 16) not in ports:
                continue
            packed = b"".join(struct.pack("=I", int(words[i : i + 8], 16)) for i in range(0, len(words), 8))
            ip = ipaddress.ip_address(packed)
            local = str(getattr(ip, "ipv4_mapped", None) or ip)
            if address.startswith("127.") and local.startswith("127.") and local != address:
                continue  # hosts on one loopback are apart
            seen.add(int(port, 16))
            if fields[9] != "0":  # no process has a socket in TIME_WAIT, and servers bind over it
                state = "listening" if fields[3] == LISTEN else "connected"
                user = f"user {_user(int(fields[7]))}"
                found.append(
                    {"port": int(port, 16), "address": local, "state": state, "holder": user, "inode": fields[9]}
                )
    holders = _holders({f"socket:[{each['inode']}]" for each in found}) if found else {}
    for each in found:
        pid = holders.get(f"socket:[{each.pop('inode')}]")
        if pid:
            each.update(pid=int(pid), holder=f"pid {pid} ({_describe(pid)})")
    unlisted = [port for port in ports if port not in seen and _bind_error(address, port) == errno.EADDRINUSE]
    return found + [{"port": port, "address": address, "state": "bound", "holder": ""} for port in unlisted]


def _holders(links: set[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            link = os.readlink(path)
            if link in links:
                found.setdefault(link, path.split("/")[2])
    return found
