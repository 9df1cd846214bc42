"""known_hosts as OpenSSH reads it. A new key is recorded and a changed one refused."""

from __future__ import annotations

import base64
import contextlib
import fcntl
import hmac
import re
import shlex
import threading
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko import PKey

from fleet.errors import BadInput, Failed
from fleet.ssh.errors import HostKeyRefused
from fleet.ssh.route import Route
from fleet.text import report_encoding, wide_encoding

_ENTRY = re.compile(r"\s*(@cert-authority|@revoked)?\s*([^\s#]\S*)\s+(\S+)\s+(\S+)")
_CERTIFICATE = "-cert-v01@openssh.com"


class Entry(NamedTuple):
    marker: str | None
    hosts: str
    type: str
    key: str
    file: Path
    line: int


def matches(hosts: str, name: str) -> bool:
    """Whether the first field of a known_hosts line covers a name."""
    if hosts.startswith("|1|"):
        with contextlib.suppress(ValueError):
            salt, digest = map(base64.b64decode, hosts[3:].split("|"))
            return hmac.digest(salt, name.encode(), "sha1") == digest
        return False
    patterns = hosts.lower().split(",")
    if not any(sign in hosts for sign in "*?!"):
        return name in patterns
    hits = [pattern for pattern in patterns if fnmatchcase(name, pattern.lstrip("!").replace("[", "[[]"))]
    return bool(hits) and not any(hit.startswith("!") for hit in hits)


class KnownHosts:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._files: dict[Path, list[Entry]] = {}

    def preferred(self, route: Route, algorithms: tuple[str, ...]) -> tuple[str, ...]:
        """Puts the types of known keys first. Asks for certificates only if the host has a known authority."""
        entries = self._entries(route)
        types = {entry.type for entry in entries if not entry.marker}
        plain = [name for name in algorithms if not name.endswith(_CERTIFICATE)]
        plain.sort(key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in types)
        if any(entry.marker == "@cert-authority" for entry in entries):
            return (*(name + _CERTIFICATE for name in plain), *plain)
        return tuple(plain)

    def check(self, who: str, route: Route, key: PKey) -> None:
        shown = f"{key.get_name()} {key.fingerprint}"
        with self._lock:
            entries = self._entries(route)
            authority, flaw = _certified(key, route)
            for entry in entries:
                if entry.marker == "@revoked" and entry.key in (key.get_base64(), authority):
                    raise HostKeyRefused(f"{who}: its host key is revoked in {entry.file}:{entry.line}", evidence=shown)
            known = [entry for entry in entries if not entry.marker]
            if any(entry.key == key.get_base64() for entry in known):
                return
            if any(entry.marker == "@cert-authority" and entry.key == authority for entry in entries):
                if flaw:
                    raise HostKeyRefused(f"{who}: its host certificate {flaw}", fix="Have the host key signed again.")
                return
            if known:
                files = dict.fromkeys(str(entry.file) for entry in known)
                raise HostKeyRefused(
                    f"{who}: the host key of {route.known_as} has changed",
                    evidence=f"It now shows {shown}; {known[0].file}:{known[0].line} has another.",
                    fix="If the host was reinstalled, forget the old key: "
                    + "; ".join(shlex.join(["ssh-keygen", "-R", route.known_as, "-f", file]) for file in files),
                )
            if not route.accept_new:
                raise HostKeyRefused(
                    f"{who}: the host key of {route.known_as} is new, and ssh_config has StrictHostKeyChecking yes",
                    evidence=shown,
                    fix="Add the key to your known_hosts.",
                )
            self._record(route.known_hosts[0], route.known_as, key)

    def _entries(self, route: Route) -> list[Entry]:
        with self._lock:
            for file in route.known_hosts:
                if file not in self._files:
                    self._files[file] = _read(file)
            name = route.known_as.lower()
            return [entry for file in route.known_hosts for entry in self._files[file] if matches(entry.hosts, name)]

    def _record(self, file: Path, name: str, key: PKey) -> None:
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with file.open("a+b") as out:
                fcntl.flock(out, fcntl.LOCK_EX)
                out.seek(0)
                before = out.read()
                gap = b"\n" if before and not before.endswith(b"\n") else b""
                out.write(gap + f"{name} {key.get_name()} {key.get_base64()}\n".encode())
        except OSError as error:
            fix = "Make it writable, or name another file in ssh.known_hosts."
            raise Failed(f"{file}: cannot record the host key of {name}: {error.strerror}", fix=fix) from None
        line = (before + gap).count(b"\n") + 1
        self._files[file].append(Entry(None, name, key.get_name(), key.get_base64(), file, line))


def _read(file: Path) -> list[Entry]:
    try:
        data = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:  # without this file, a changed key would be accepted as a new one
        raise BadInput(f"{file}: {error.strerror}", fix="Make it readable, or set ssh.known_hosts.") from None
    encoding = wide_encoding(data) or "utf_8"
    report_encoding(str(file), encoding)
    # One damaged line must not hide the others, so this is more lenient than text.read_text.
    lines = data.decode(encoding, errors="replace").lstrip("\ufeff").splitlines()
    return [
        Entry(found[1], found[2], found[3], found[4], file, number)
        for number, line in enumerate(lines, 1)
        if (found := _ENTRY.match(line))
    ]


def _certified(key: PKey, route: Route) -> tuple[str | None, str]:
    """The key that signed a host's certificate, if it shows one, and what is wrong with the certificate."""
    if not key.public_blob:
        return None, ""
    try:
        text = key.public_blob.key_type.encode() + b" " + base64.b64encode(key.public_blob.key_blob)
        certificate = serialization.load_ssh_public_identity(text)
        assert isinstance(certificate, serialization.SSHCertificate)
        certificate.verify_cert_signature()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return None, ""
    signer = certificate.signature_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    name = re.sub(r"^\[(.*)\]:\d+$", r"\1", route.known_as)
    principals = [principal.decode(errors="replace") for principal in certificate.valid_principals]
    flaw = ""
    if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
        flaw = "is not a plain host certificate"
    elif not certificate.valid_after <= time.time() < certificate.valid_before:
        flaw = "has expired, or is not valid yet"
    elif principals and not any(fnmatchcase(name, principal) for principal in principals):
        flaw = f"is not for {name}"
    return signer.split()[1].decode(), flaw
