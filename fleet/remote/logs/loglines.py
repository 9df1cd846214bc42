"""A log's lines as `fleet logs` prints them. The host counts them and the controller prints them with this code."""

from __future__ import annotations

import codecs
import contextlib
import re
import socket
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet.remote.types import ProcessSpec

LONGEST = 16 * 2**20  # bounds the memory that a line without an end can take
_CUT = b" [fleet: the rest of this line is left out]"
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[@-Z\\-_])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# An access line of uvicorn or in the Common Log Format, with nothing in front of it but loggers' prefixes.
_ACCESS = re.compile(
    r"(?:\([^()]*\) *|\[[^][]*\] *|INFO:? +|[\d:,.-]+ +){0,6}"
    r'(?P<client>\S+) - (?:- \[[^][]*\] )?"GET (?P<path>\S+) HTTP/1\.1" \d{3}[\w -]*'
)


def shown(data: bytes) -> str:
    """Text as a terminal would leave it: a progress bar shows only its last state, and escape codes are gone."""
    if b"\r" in data:
        data = b"\n".join(map(last_state, data.split(b"\n")))
    text = data.decode(errors="replace")
    if text.endswith("\n"):
        text = text[:-1]
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def last_state(line: bytes) -> bytes:
    """The part of a line after its last carriage return. A final one stays, since more output may follow it."""
    return line[line.rstrip(b"\r").rfind(b"\r") + 1 :]


def cut_to(longest: int, line: bytes) -> bytes:
    """A line without half a character at its end. If it is too long, its start and a remark that says so."""
    kept = line[:longest]
    whole_characters = kept[: codecs.utf_8_decode(kept, "replace", False)[1]]
    return whole_characters + _CUT if len(line) > longest else whole_characters


def ended(line: bytes) -> bytes:
    return cut_to(LONGEST, last_state(line)) + b"\n"


class HealthChecks:
    """Knows fleet's own requests in a process's access log: they come from its own host, for its health or metrics."""

    def __init__(self, spec: ProcessSpec) -> None:
        gate = spec.get("gate")
        self.paths = {"/metrics", gate["target"]} if gate and gate["kind"] == "http" else {"/metrics"}
        addresses = {"127.0.0.1", "::1"}
        with contextlib.suppress(OSError):
            addresses.update(str(entry[4][0]) for entry in socket.getaddrinfo(spec.get("address", "::1"), None))
        self.clients = addresses | {f"::ffff:{address}" for address in addresses}

    def includes(self, line: bytes) -> bool:
        found = _ACCESS.fullmatch(shown(line)) if b"GET " in line and len(line) < 400 else None
        if not found or found["path"] not in self.paths:
            return False
        return found["client"] in self.clients or found["client"].rpartition(":")[0] in self.clients

    def removed_from(self, data: bytes) -> bytes:
        if b"GET " not in data:
            return data
        return b"\n".join([line for line in data.split(b"\n") if b"GET " not in line or not self.includes(line)])
