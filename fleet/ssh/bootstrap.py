"""From a fresh exec channel, through a login shell and perhaps sudo, to our own code running on the host."""

from __future__ import annotations

import binascii
import functools
import re
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, ParamSpec

from fleet.assets import is_remote_package, remote_source
from fleet.errors import Failed, Unreachable
from fleet.remote.channel.boot import STARTED
from fleet.remote.channel.frames import PATIENCE_SECONDS
from fleet.ssh.errors import SudoPasswordRejected, lost
from fleet.text import plain

if TYPE_CHECKING:
    from paramiko import Channel

P = ParamSpec("P")

# -S skips site-packages, whose .pth files can take seconds; -X utf8 makes paths UTF-8 in every locale.
OPTIONS = ("-I", "-S", "-X", "utf8", "-c")
DEFAULT_PYTHON = "python3"
# Says that it is listening, skips blank lines, reads a length and runs that much code. It reads unbuffered, because
# the first request follows at once. It holds nothing that csh or fish would expand in single quotes.
# The alarm ends it if the link is cut before the code arrives.
LISTEN = (
    "import os,sys,_signal;_signal.alarm(25);"
    'os.write(1,("fleet-%s %d %d %d %s."%("listening",*sys.version_info[:2],os.getuid(),'
    "os.fsencode(sys.executable).hex())).encode());"
    'f=open(0,"rb",0,closefd=False);n=int(next(filter(bytes.strip,f)));code=bytearray();'
    'any(map(code.extend,iter(lambda:f.read(n-len(code)),b"")));_signal.alarm(0);exec(code)'
)
NESTED_ARGUMENTS = [*OPTIONS, LISTEN]  # of the Python that `Link.nested` talks to
OLDEST_PYTHON = (3, 7)
NUDGE_SECONDS = 2
SUDO_TRIES = 3
BOOT = "channel.boot"

_SUDO_PROMPT = "fleet-sudo-password:"
_SUDO = f"""import os,sys
sudo = ["sudo", "-H", "-S", "-p", {_SUDO_PROMPT!r}, *as_user, "--"]
try: os.execvp("sudo", [*sudo, sys.executable, *{(*OPTIONS, LISTEN)!r}])
except OSError as error: sys.exit("sudo: " + error.strerror)"""
# Run by a Python that is too old: start again in the newest python3.N that works. A pyenv shim, for one, may not.
_NEWER = f"""import contextlib,glob,os,subprocess,sys
folders = os.get_exec_path() + [os.path.dirname(sys.executable)]
paths = [path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), "python3.*"))]
minors = [(int(path.rpartition(".")[2]), path) for path in paths if path.rpartition(".")[2].isdigit()]
for minor, path in sorted(minors, key=lambda pair: -pair[0]):
    argv = [path, *{OPTIONS!r}]
    with contextlib.suppress(OSError):
        if (3, minor) >= {OLDEST_PYTHON!r} and subprocess.call(argv + ["import select"]) == 0:
            os.execv(path, argv + [{LISTEN!r}])"""
_IMPORT = re.compile(r"^ *from fleet\.remote\.?([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_LISTENING = re.compile(rb"fleet-listening (\d+) (\d+) (\d+) ([0-9a-f]*)\.")
_LISTENING_OR_ASKING = re.compile(_LISTENING.pattern + b"|" + _SUDO_PROMPT.encode())
STARTED_LINE = re.compile(STARTED + rb" (\d+)\n")
_GET_PYTHON = "Install Python 3.7 or later there, or set ssh.python to the path of one that the host has."
_NO_COMMANDS = (
    "fleet needs `ssh HOST COMMAND` to run the command. A bastion that shows a menu does not: "
    'see "Bastions" in docs/ssh.md.'
)


def command_line(python: str, code: str) -> str:
    """For any login shell. csh expands ! even in quotes."""
    home = "~/" if python.startswith("~/") else ""
    quoted = python.removeprefix(home).replace("'", r"'\''").replace("!", r"'\!'")
    return f"{home}'{quoted}' {' '.join(OPTIONS)} '{code}'"


@functools.cache
def _module(name: str) -> tuple[str, frozenset[str]]:
    """A remote module's text, and the other remote modules that it imports."""
    source = remote_source(name)
    imported: set[str] = set()
    for parent, names in _IMPORT.findall(source):
        if is_remote_package(parent):
            imported.update(f"{parent}.{each.split()[0]}".lstrip(".") for each in names.strip("(),\n").split(","))
        else:
            imported.add(parent)
    # Host code imports the modules named `types` only under TYPE_CHECKING, so they are never sent.
    return source, frozenset(each for each in imported if each.rpartition(".")[2] != "types")


def wire_name(function: Callable[..., object]) -> str:
    """A function of fleet/remote as hosts know it, such as "logs.reader.tail"."""
    return f"{function.__module__}.{function.__name__}".removeprefix("fleet.remote.")


def sources_for(function: Callable[..., object], sent: Iterable[str] = (BOOT,)) -> dict[str, str]:
    """The modules that a host still lacks to run a function."""
    sources: dict[str, str] = {}
    wanted = {wire_name(function).rpartition(".")[0]}
    while wanted := wanted.difference(sent, sources):
        name = wanted.pop()
        sources[name], imported = _module(name)
        wanted |= imported
    return sources


def program(function: Callable[P, object], /, *positional: P.args, **named: P.kwargs) -> str:
    """Python code that runs a function where nothing of fleet is installed."""
    assert not positional, "give the arguments by name"
    return f"{_loader(function)}\nstart(sources, {wire_name(function)!r}, {named!r})"


@functools.cache
def _loader(function: Callable[..., object]) -> str:
    """Compressed, so that it fits into what a new connection may send at once."""
    packed = binascii.b2a_base64(zlib.compress(f"{_module(BOOT)[0]}\nsources = {sources_for(function)!r}".encode()))
    return f"import binascii, zlib; exec(zlib.decompress(binascii.a2b_base64({packed!r})))"


def modules_of_program(function: Callable[..., object]) -> set[str]:
    return {BOOT, *sources_for(function)}


def sized(code: str) -> bytes:
    """Code as LISTEN reads it."""
    data = code.encode()
    return b"%d\n%s" % (len(data), data)


def send_all(channel: Channel, data: bytes) -> None:
    """Like Channel.sendall, without copying the rest after each packet or giving up at the channel's timeout."""
    sent = 0
    while sent < len(data):
        try:
            count = channel.send(data[sent : sent + channel.out_max_packet_size])
        except TimeoutError:
            continue
        if not count:
            raise EOFError
        sent += count


def _version(listening: re.Match[bytes]) -> tuple[int, int]:
    return int(listening[1]), int(listening[2])


def _executable(listening: re.Match[bytes]) -> str:
    return bytes.fromhex(listening[4].decode()).decode(errors="surrogateescape")


class Bootstrap:
    """Starts Python on a new channel. Then call `become` for another user, and `start`."""

    def __init__(self, host: str, channel: Channel, python: str | None) -> None:
        """`python` is the inventory's choice, which is never replaced by another."""
        self.host = host
        self.channel = channel
        self.unread = b""
        channel.settimeout(NUDGE_SECONDS)
        channel.set_combine_stderr(True)
        #: What starts a suitable Python from the login shell.
        self.python = python or DEFAULT_PYTHON
        channel.exec_command(command_line(self.python, LISTEN))
        found = self._expect(_LISTENING, nudge=True)
        if not found:
            raise self._not_started(python)
        version = _version(found)
        if version < OLDEST_PYTHON and not python:
            self._run(_NEWER)
            if newer := self._expect(_LISTENING):
                found, self.python = newer, _executable(newer)
        if _version(found) < OLDEST_PYTHON:
            which = f"ssh.python ({python})" if python else "its python3"
            raise Failed(f"{host}: {which} is {version[0]}.{version[1]}, which is too old", fix=_GET_PYTHON)
        self.uid = int(found[3])
        self.executable = _executable(found)

    def become(self, user: str, passwords: Callable[[Callable[[str], bool]], bool]) -> None:
        """Start again under sudo. If it asks, `passwords` gets a function to try them with, and says if one did."""

        def is_in() -> bool:
            found = self._expect(_LISTENING_OR_ASKING)
            if not found and len(offered) >= SUDO_TRIES:
                return False
            if not found:
                fix = "Let this user run commands with sudo and no terminal, or log in as root."
                raise Failed(f"{self.host}: sudo refused", evidence=self._last_words(), fix=fix)
            return found[1] is not None

        def accepts(password: str) -> bool:
            offered.append(True)
            if self.channel.exit_status_ready():
                return False
            send_all(self.channel, password.encode(errors="surrogateescape") + b"\n")
            return is_in()

        offered: list[bool] = []
        self._run(f"as_user = {[] if user == 'root' else ['-u', user]!r}\n{_SUDO}")
        if not is_in() and not passwords(accepts):
            fix = (
                "Run from a terminal, put the password in the variable that ssh.password_env names, "
                "or allow sudo without one."
            )
            if offered:
                raise SudoPasswordRejected(f"{self.host}: sudo did not accept the password", fix=fix)
            raise Failed(f"{self.host}: sudo needs a password", fix=fix)

    def enter(self, argv: Sequence[str], stdin: bytes) -> None:
        """Go on in the Python that this command starts with NESTED_ARGUMENTS, after it has read `stdin`."""
        self._run(f"import os; os.execvp({argv[0]!r}, {list(argv)!r})")
        send_all(self.channel, stdin)
        if not self._expect(_LISTENING):
            fix = "It needs Python 3.7 or later. If that is not `python3`, set `python` in the inventory."
            raise Failed(f"{self.host}: fleet could not start Python there", evidence=self._last_words(), fix=fix)

    def start(self, function: Callable[P, object], /, *positional: P.args, **named: P.kwargs) -> None:
        """Run a function as the channel's program, without waiting for it."""
        self.channel.set_combine_stderr(False)
        self._run(program(function, *positional, **named))

    def started(self) -> int:
        """Wait for the program, and return its pid. What follows, from `unread` on, is its own output."""
        found = self._expect(STARTED_LINE)
        if not found:
            self.unread += self.channel.recv_stderr(65536)
            raise Failed(f"{self.host}: fleet's helper did not start", evidence=self._last_words())
        return int(found[1])

    def _not_started(self, chosen: str | None) -> Failed:
        status, said = self.channel.recv_exit_status(), self._last_words()
        if status == 127 or f"{self.python.removeprefix('~')}: Command not found" in said:  # csh exits with 1
            what = f"ssh.python ({chosen}) is not there" if chosen else "there is no python3 on its PATH"
            return Failed(f"{self.host}: {what}", evidence=said, fix=_GET_PYTHON)
        fix = f"Check that ssh.python names Python 3.7 or later.\n{_NO_COMMANDS}" if chosen else _NO_COMMANDS
        return Failed(f"{self.host}: its login did not start {self.python}", evidence=said, fix=fix)

    def _run(self, code: str) -> None:
        send_all(self.channel, sized(code))

    def _expect(self, marker: re.Pattern[bytes], nudge: bool = False) -> re.Match[bytes] | None:
        """Skip to the end of a marker. None means that the program ended first."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := marker.search(self.unread)):
            if time.monotonic() > deadline:
                raise Unreachable(
                    f"{self.host}: logged in, but nothing started within {PATIENCE_SECONDS} s",
                    evidence=self._last_words(),
                    fix="See what holds up `ssh HOST true`: often a login script or a home folder on NFS.\n"
                    + _NO_COMMANDS,
                )
            try:
                data = self.channel.recv(65536)
            except TimeoutError:
                if nudge:  # a login script may be waiting for a line; LISTEN skips the ones that it leaves
                    self.channel.send(b"\n")
                continue
            if not data:
                self.channel.status_event.wait(NUDGE_SECONDS)
                if self.channel.exit_status < 0:
                    raise lost(self.host, "the connection closed while logging in")
                return None
            self.unread = self.unread[-4096:] + data
        self.unread = self.unread[found.end() :]
        return found

    def _last_words(self) -> str:
        return "\n".join(plain(self.unread.decode(errors="replace")).strip().splitlines()[-5:])
