"""Ansible's common facts."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import pwd
import socket
import struct
import sys
import threading
import time

from fleet.remote import shell
from fleet.remote.work import work

_SIOCGIFADDR = 0x8915
_METRIC, _MASK = 6, 7  # columns of /proc/net/route
_DISTRIBUTIONS = {"centos": "CentOS", "rhel": "RedHat", "openeuler": "openEuler", "euleros": "EulerOS"}
_DEBIAN = {"debian", "ubuntu"}
_REDHAT = {"rhel", "fedora", "centos", "openeuler", "euleros", "kylin"}
_PACKAGE_MANAGERS = {"/usr/bin/dnf": "dnf", "/usr/bin/yum": "yum", "/usr/bin/zypper": "zypper", "/sbin/apk": "apk"}
_FACTS_FOLDER = "/etc/ansible/facts.d"
_FACT_SECONDS = 30
_DATES = {
    "date": "%Y-%m-%d",
    "time": "%H:%M:%S",
    "year": "%Y",
    "month": "%m",
    "day": "%d",
    "hour": "%H",
    "minute": "%M",
    "second": "%S",
    "epoch": "%s",
    "iso8601_basic_short": "%Y%m%dT%H%M%S",
    "tz": "%Z",
}


@work("gathering facts")
def facts(environment: dict[str, str]) -> dict[str, object]:
    """`environment` is the task's. Each network interface adds a key of its own name."""
    system, user = os.uname(), pwd.getpwuid(os.geteuid())
    dates = {key: time.strftime(form) for key, form in _DATES.items()}
    return {
        "hostname": system.nodename.partition(".")[0],
        "nodename": system.nodename,
        "fqdn": _fqdn(system.nodename),
        "system": system.sysname,
        "kernel": system.release,
        "architecture": system.machine,
        "machine": system.machine,
        "processor_vcpus": os.cpu_count(),
        "python_version": ".".join(map(str, sys.version_info[:3])),
        "python": {"executable": sys.executable, "version": dict(zip(("major", "minor", "micro"), sys.version_info))},
        "pkg_mgr": package_manager(),
        "service_mgr": service_manager(),
        "local": _local_facts(),
        "user_id": user.pw_name,
        "user_uid": user.pw_uid,
        "user_gid": user.pw_gid,
        "user_dir": user.pw_dir,
        "user_shell": user.pw_shell,
        "env": {**os.environ, **environment},
        "date_time": {**dates, "iso8601": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())},
        **(_linux_facts() if system.sysname == "Linux" else {}),  # `localhost` may be a Mac
    }


@work("looking for its package manager")
def package_manager() -> str:
    if os.path.exists("/etc/debian_version"):
        return "apt"
    if os.path.basename(os.path.realpath("/usr/bin/dnf")) == "dnf5":
        return "dnf5"
    return next((name for path, name in _PACKAGE_MANAGERS.items() if os.path.exists(path)), "unknown")


@work("looking for its service manager")
def service_manager() -> str:
    if os.path.isdir("/run/systemd/system"):
        return "systemd"
    return "sysvinit" if os.path.isdir("/etc/init.d") else "service"


def _local_facts() -> dict[str, object]:
    """Each .fact file holds JSON or INI, or is a program that prints them."""
    found: dict[str, object] = {}
    if not os.access(_FACTS_FOLDER, os.R_OK):
        return found
    for name in os.listdir(_FACTS_FOLDER):
        path = os.path.join(_FACTS_FOLDER, name)
        if name.endswith(".fact"):
            text = shell.run([path], timeout=_FACT_SECONDS).stdout if os.access(path, os.X_OK) else _read(path)
            found[name[: -len(".fact")]] = _parsed_fact(text)
    return found


def _parsed_fact(text: str) -> object:
    import configparser

    with contextlib.suppress(ValueError):
        return json.loads(text)
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(text)
    except configparser.Error:
        return "error loading facts as JSON or ini - please check content"
    return {section: dict(parser[section]) for section in parser.sections()}


def _linux_facts() -> dict[str, object]:
    memory = {line.split(":")[0]: int(line.split()[1]) // 1024 for line in _read("/proc/meminfo").splitlines()}
    return {
        "processor_nproc": len(os.sched_getaffinity(0)),
        "memtotal_mb": memory["MemTotal"],
        "memfree_mb": memory["MemFree"],
        **distribution(_read("/etc/os-release"), _read("/etc/debian_version")),
        **_network(),
    }


def distribution(os_release: str, debian_version: str) -> dict[str, str]:
    lines = (line.partition("=") for line in os_release.splitlines())
    release = {key: value.strip("\"'") for key, _, value in lines}
    name, version = release.get("ID", "NA").lower(), release.get("VERSION_ID", "NA")
    if name == "debian" and debian_version[:1].isdigit():
        version = debian_version.strip()
    kin = {name, *release.get("ID_LIKE", "").split()}
    title = _DISTRIBUTIONS.get(name, name.capitalize())
    if kin & _DEBIAN:
        family = "Debian"
    elif kin & _REDHAT:
        family = "RedHat"
    else:
        family = title
    return {
        "distribution": title,
        "distribution_version": version,
        "distribution_major_version": version.partition(".")[0],
        "distribution_release": release.get("VERSION_CODENAME", "NA"),
        "os_family": family,
    }


def _network() -> dict[str, object]:
    names, addresses = [name for _, name in socket.if_nameindex()], {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for name in names:
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                addresses[name] = socket.inet_ntoa(answer[20:24])
    routes = [line.split() for line in _read("/proc/net/route").splitlines()[1:]]
    default = {}
    default_routes = [route for route in routes if int(route[_MASK], 16) == 0]
    if default_routes:
        name, _, gateway, *_ = min(default_routes, key=lambda route: int(route[_METRIC]))
        via = socket.inet_ntoa(struct.pack("=I", int(gateway, 16)))
        default = {"interface": name, "address": addresses.get(name), "gateway": via}
    return {
        "interfaces": names,
        "all_ipv4_addresses": [address for address in addresses.values() if not address.startswith("127.")],
        "default_ipv4": default,
        **{name.replace("-", "_"): {"device": name, "ipv4": {"address": at}} for name, at in addresses.items()},
    }


def _fqdn(nodename: str) -> str:
    """An offline lab's name servers never answer, so do not wait long for them."""
    found = [nodename]
    asking = threading.Thread(target=lambda: found.append(socket.getfqdn()), daemon=True)
    asking.start()
    asking.join(1)
    return found[-1]


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""
