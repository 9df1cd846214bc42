"""Asks a server whether it takes an RSA key only with SHA-1. Nothing is signed (RFC 4252, section 7)."""

from __future__ import annotations

import contextlib
import threading

from paramiko import Message, SSHException, Transport
from paramiko.auth_handler import AuthHandler
from paramiko.common import cMSG_USERAUTH_REQUEST

ANSWER_SECONDS = 5


class _Query(AuthHandler):
    """paramiko always signs, so it cannot ask this by itself."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self.answered = self.auth_event = threading.Event()
        self.would_take = False

    def _parse_userauth_info_request(self, message: Message) -> None:
        """The answer "this key will do" has the same message number as keyboard-interactive's question."""
        self.would_take = True
        self.answered.set()


def takes_only_sha1(transport: Transport, user: str, blob: bytes) -> bool:
    """A server that would take both refused the login for another reason, such as PermitRootLogin."""
    return (
        Message(blob).get_text() == "ssh-rsa"
        and _would_take(transport, user, blob, "ssh-rsa")
        and not _would_take(transport, user, blob, "rsa-sha2-512")
    )


def _would_take(transport: Transport, user: str, blob: bytes, algorithm: str) -> bool:
    if not transport.is_active():
        return False
    request = Message()
    request.add_byte(cMSG_USERAUTH_REQUEST)
    request.add(user, "ssh-connection", "publickey", False, algorithm, blob)
    query = transport.auth_handler = _Query(transport)
    with contextlib.suppress(SSHException, OSError, EOFError):
        transport._send_message(request)  # type: ignore[attr-defined]
        query.answered.wait(ANSWER_SECONDS)
    return query.would_take
