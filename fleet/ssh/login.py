"""Logging in. The order is the inventory's key or password, the agent, other keys, and then asking the user."""

from __future__ import annotations

import contextlib
import copy
import os
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from paramiko import BadAuthenticationType, PKey, SSHException, Transport
from paramiko.agent import AgentKey, AgentSSH

from fleet.errors import BadInput
from fleet.ssh.errors import LoginFailed
from fleet.ssh.prompts import PASSWORD, Ask, Prompts, on_terminal, topic
from fleet.ssh.route import Route
from fleet.ssh.sha1 import takes_only_sha1

TYPING_SECONDS = 120
_NEEDS_PASSPHRASE = "needs a passphrase"


class Keyring:
    """Private keys, each read once."""

    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._lock = threading.Lock()
        self._keys: dict[Path, PKey | str] = {}
        self._with_passphrase: set[Path] = set()

    def load(self, path: Path) -> PKey | str:
        """The key, or why it cannot be used."""
        with self._lock:
            if path not in self._keys:
                self._keys[path] = _read_key(path)
                if self._keys[path] is _NEEDS_PASSPHRASE:
                    self._with_passphrase.add(path)
            return self._keys[path]

    def has_passphrase(self, path: Path) -> bool:
        """This stays true after the key is unlocked, which another host's login may do at any moment."""
        self.load(path)
        return path in self._with_passphrase

    def unlock(self, path: Path) -> PKey | str:
        def opens(ask: Ask) -> bool:
            if isinstance(self._keys[path], str) and isinstance(key := _read_key(path, ask("Passphrase:")), PKey):
                self._keys[path] = key
            return isinstance(self._keys[path], PKey)

        self.load(path)
        self._prompts.attempt(str(path), str(path), opens)
        return self._keys[path]


def _read_key(path: Path, passphrase: str = "") -> PKey | str:
    try:
        return PKey.from_path(path, passphrase.encode() or None)  # type: ignore[arg-type]  # it needs bytes
    except OSError as error:
        return str(error.strerror).lower()
    except TypeError:  # this is how cryptography asks for a passphrase
        return _NEEDS_PASSPHRASE
    except Exception:  # cryptography and paramiko raise many kinds of error for a file that they cannot use
        return "not an Ed25519, ECDSA or RSA private key"


class Agent(AgentSSH):
    """The agent at a given socket. An agent that is missing or does not answer is treated as having no keys."""

    def __init__(self, path: str | None) -> None:
        super().__init__()
        self.socket = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError, SSHException):
            if path:
                self.socket.settimeout(3)
                self.socket.connect(path)
                self._connect(self.socket)  # type: ignore[attr-defined]
                self.socket.settimeout(TYPING_SECONDS)  # the agent may ask the user before it signs


class Login:
    """A paramiko auth strategy that follows the server through several factors and remembers what it tried."""

    def __init__(self, who: str, route: Route, keyring: Keyring, prompts: Prompts) -> None:
        self._who = who
        self._route = route
        self._keyring = keyring
        self._prompts = prompts
        self._password = os.environ.get(route.password_env or "")
        self._allowed: list[str] | None = None
        self._tried: dict[str, str] = {}
        self._offered: dict[bytes, str] = {}  # the label of each public key or certificate
        if route.key and not route.key.is_file():
            raise BadInput(f"{who}: the key {route.key} is not a file", fix="Correct ssh.key.")
        if route.password_env and not self._password and not on_terminal():
            self._tried[f"${route.password_env}"] = "not set"

    def authenticate(self, transport: Transport) -> None:
        self._transport = transport
        agent = Agent(self._route.agent)
        with agent.socket:
            for _ in range(3):  # a server that wants several factors may want them in another order
                passed = self._passed()
                for _ in self._steps(agent):
                    if transport.is_authenticated():
                        return
                    if not transport.is_active():
                        raise self._failure() if self._tried else EOFError()
                if passed == self._passed():
                    break
        raise self._failure()

    def _passed(self) -> int:
        return list(self._tried.values()).count("accepted")

    def _steps(self, agent: Agent) -> Iterator[object]:
        route = self._route
        files = [path for path in dict.fromkeys((route.key, *route.other_keys)) if path and os.path.isfile(path)]
        if route.key:
            yield from self._key_file(route.key, self._keyring.load)
        if self._password:
            yield from self._passwords()
        named = " ".join(_public_half(path) for path in files) if route.only_named_keys else None
        for key in agent.get_keys():
            if named is None or key.get_base64() in named:
                yield self._agent_key(key)
        for path in files:
            yield from self._key_file(path, self._keyring.load)
        for path in files:
            if self._may("publickey") and self._keyring.has_passphrase(path):
                yield from self._key_file(path, self._keyring.unlock)
        yield from self._passwords()

    def _agent_key(self, key: AgentKey) -> bool:
        name = key.comment or key.fingerprint
        if "-cert-" not in key.name:
            return self._key(f"agent key {name}", key)
        # With an inner key, paramiko would use that in place of the certificate.
        certificate = AgentKey(key.agent, key.blob)
        certificate.inner_key = None  # type: ignore[attr-defined]
        return self._key(f"agent certificate {name}", certificate)

    def _key_file(self, path: Path, load: Callable[[Path], PKey | str]) -> Iterator[object]:
        if not self._may("publickey"):
            return
        key = load(path)
        if isinstance(key, str):
            self._tried[f"key {path}"] = key
            return
        if key.public_blob:
            yield self._key(f"certificate of {path}", key)
            key = copy.copy(key)
            key.public_blob = None
        yield self._key(f"key {path}", key)

    def _key(self, label: str, key: PKey) -> bool:
        """Offers a key once. Keys are compared by bytes: comments can repeat, and one key can be in two places."""
        blob = key.public_blob.key_blob if key.public_blob else key.asbytes()
        if blob not in self._offered:
            self._offered[blob] = f"{label} {key.fingerprint}" if label in self._offered.values() else label
        label = self._offered[blob]
        return (
            self._may("publickey")
            and self._tried.get(label) not in ("accepted", "rejected")
            and self._offer(label, lambda: self._transport.auth_publickey(self._route.user, key))
        )

    def _passwords(self) -> Iterator[object]:
        transport, user = self._transport, self._route.user
        source = f" from ${self._route.password_env}" if self._password else ""

        def plainly(ask: Ask) -> bool:
            password = ask(PASSWORD)
            return bool(password) and self._offer(
                f"password{source}", lambda: transport.auth_password(user, password, fallback=False)
            )

        def interactively(ask: Ask) -> bool:
            def answer(title: str, instructions: str, questions: list[tuple[str, bool]]) -> list[str]:
                return [ask(question) for question, _ in questions]

            transport.auth_timeout = TYPING_SECONDS if on_terminal() else transport.auth_timeout
            return self._offer(f"keyboard-interactive{source}", lambda: transport.auth_interactive(user, answer))

        if self._allowed is None:
            yield self._offer("", lambda: transport.auth_none(user))
        for method, accepts in (("password", plainly), ("keyboard-interactive", interactively)):
            if not self._may(method) or method + source in self._tried:
                continue
            if self._password and (method == "password" or not on_terminal()):
                yield accepts(self._answer_with_password)
            else:
                who = f"{user}@{self._route.address}"
                yield self._prompts.attempt(user, who, accepts, self._password)

    def _answer_with_password(self, question: str) -> str:
        if self._password and topic(question) == PASSWORD:
            return self._password
        return ""

    def _may(self, method: str) -> bool:
        return self._allowed is None or method in self._allowed

    def _offer(self, label: str, attempt: Callable[[], list[str]]) -> bool:
        """Whether the server took it, as the whole login or as one factor."""
        try:
            self._allowed = attempt()
        except BadAuthenticationType as error:
            self._allowed = list(error.allowed_types)
            return False
        except SSHException as error:
            if "timeout" in str(error):
                raise TimeoutError from None
            if label and self._transport.is_active():
                self._tried[label] = "rejected"
            return False
        self._tried[label] = "accepted"
        return True

    def _wanted_with_sha1(self) -> str | None:
        for blob, label in self._offered.items():
            if self._tried.get(label) == "rejected" and takes_only_sha1(self._transport, self._route.user, blob):
                return label
        return None

    def _failure(self) -> LoginFailed:
        tried = "; ".join(f"{label} ({outcome})" for label, outcome in self._tried.items())
        evidence = [f"Tried: {tried}." if tried else "There was no key or password to try."]
        if not self._transport.is_active():
            evidence.append("Then the server hung up, as it does after too many attempts.")
        elif self._allowed:
            evidence.append(f"The server takes: {', '.join(self._allowed)}.")
        fix = "Check ssh.user, and set ssh.key or ssh.password_env, or add the key to ssh-agent."
        if label := self._wanted_with_sha1():
            evidence.append(f"It would take {label} only with a SHA-1 signature (ssh-rsa), which fleet does not make.")
            fix = "Use an Ed25519 or ECDSA key, or add rsa-sha2-512 to PubkeyAcceptedAlgorithms in its sshd_config."
        return LoginFailed(
            f"{self._who}: cannot log in as {self._route}",
            evidence="\n".join(evidence),
            fix=fix if on_terminal() else f"{fix} Without a terminal fleet asks for nothing.",
        )


def _public_half(key: Path) -> str:
    with contextlib.suppress(OSError):
        return key.with_name(key.name.removesuffix(".pub") + ".pub").read_text(errors="replace")
    return ""
