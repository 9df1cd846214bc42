"""The simulated hosts' SSH server. The user's name picks the host, and commands run with that folder as root.

HOST is fleet's own login. HOST+sandbox is for the user's code, and +sandbox alone for tasks on `localhost`.

Started by server_control.py as `server.py FOLDER LISTENER_FD SERVING_FD`.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Callable
from pathlib import Path
from struct import pack

import paramiko
from paramiko.common import AUTH_FAILED, AUTH_SUCCESSFUL, OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED, OPEN_SUCCEEDED

IDLE_SECONDS = float(os.environ.get("FLEET_SIM_IDLE_SECONDS", "30"))
BASH = shutil.which("bash") or "/bin/bash"
CHUNK = 65536
SANDBOXED = "+sandbox"
SANDBOX = [sys.executable, "-I", "-S", str(Path(__file__).with_name("sandbox.py"))]


class Login(paramiko.ServerInterface):
    """One connection."""

    def __init__(self, folder: Path, transport: paramiko.Transport) -> None:
        self.folder, self.transport = folder, transport
        self.terminals: dict[int, tuple[int, int, str]] = {}  # by channel: master, slave and TERM
        self.asking = threading.Lock()

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        ours = f"{key.get_name()} {key.get_base64()}" == (self.folder / "key.pub").read_text()
        known = username == SANDBOXED or username.removesuffix(SANDBOXED) in os.listdir(self.folder / "hosts")
        return AUTH_SUCCESSFUL if ours and known else AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return OPEN_SUCCEEDED if kind == "session" else OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_pty_request(
        self, channel: paramiko.Channel, term: bytes, width: int, height: int, *_: object
    ) -> bool:
        self.terminals[channel.get_id()] = (*os.openpty(), term.decode(errors="replace"))
        return self.check_channel_window_change_request(channel, width, height)

    def check_channel_window_change_request(
        self, channel: paramiko.Channel, width: int, height: int, *_: object
    ) -> bool:
        if terminal := self.terminals.get(channel.get_id()):
            fcntl.ioctl(terminal[0], termios.TIOCSWINSZ, pack("HHHH", height, width, 0, 0))
        return True

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        _background(lambda: self._run(channel, os.fsdecode(command)))
        return True

    def _run(self, channel: paramiko.Channel, command: str) -> None:
        user = str(self.transport.get_username())
        host = user.removesuffix(SANDBOXED)
        root = self.folder / "hosts" / host if host else self.folder / "controller"
        argv = [BASH, "-c", command]
        if user != host:
            argv = [*SANDBOX, str(root), "host" if host else "controller", *argv]
        env = {
            "FLEET_ROOT": str(root),
            "PATH": f"{root}/usr/local/bin:/usr/bin:/bin:{os.path.dirname(BASH)}",
            "HOME": f"{root}/home",
            "TMPDIR": f"{root}/tmp",
            "SHELL": BASH,
            "LANG": "C.UTF-8",
        }
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException), contextlib.closing(channel):
            run = self._on_terminal if channel.get_id() in self.terminals else _on_pipes
            # It does not run in the home folder, where Python would import files left by the user's commands.
            status = run(channel, argv, env, root / "var/tmp")
            # paramiko must accept the exec request before the channel closes. A round trip makes sure that it has.
            with self.asking:
                self.transport.global_request("keepalive@openssh.com")
            channel.shutdown_write()
            channel.send_exit_status(status if status >= 0 else 128 - status)

    def _on_terminal(self, channel: paramiko.Channel, argv: list[str], env: dict[str, str], cwd: Path) -> int:
        master, slave, term = self.terminals[channel.get_id()]
        # A session's leader gains a terminal by opening it.
        argv = [BASH, "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(slave), *argv]
        child = subprocess.Popen(argv, stdin=slave, env={**env, "TERM": term}, cwd=cwd, start_new_session=True)
        os.close(slave)
        keyboard = os.dup(master)

        def type_until_hung_up() -> None:
            _feed(channel, keyboard)
            channel.status_event.wait()  # set when the channel closes
            child.send_signal(signal.SIGHUP)

        _background(type_until_hung_up)
        _drain(os.dup(master), channel.sendall)
        status = child.wait()
        os.close(self.terminals.pop(channel.get_id())[0])
        return status


def _on_pipes(channel: paramiko.Channel, argv: list[str], env: dict[str, str], cwd: Path) -> int:
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
    child = subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=stderr, env=env, cwd=cwd, start_new_session=True)
    for descriptor in (stdin, stdout, stderr):
        os.close(descriptor)
    _background(lambda: _feed(channel, to_stdin))
    errors = _background(lambda: _drain(from_stderr, channel.sendall_stderr))
    _drain(from_stdout, channel.sendall)
    errors.join()
    return child.wait()


def _feed(channel: paramiko.Channel, descriptor: int) -> None:
    with contextlib.suppress(OSError, EOFError), open(descriptor, "wb") as file:
        while data := channel.recv(CHUNK):
            file.write(data)
            file.flush()


def _drain(descriptor: int, send: Callable[[bytes], None]) -> None:
    with contextlib.suppress(OSError, EOFError), open(descriptor, "rb", buffering=0) as file:
        while data := file.read(CHUNK):
            send(data)


def _background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def serve(folder: Path, listener: socket.socket, serving: int) -> None:
    host_key = paramiko.ECDSAKey.from_private_key_file(str(folder / "host_key"))
    transports: list[paramiko.Transport] = []
    used = time.time()

    def idle() -> bool:
        """`wake` renews the lease, and `retire` removes it."""
        with contextlib.suppress(FileNotFoundError):
            return time.time() - max(used, (folder / "lease").stat().st_mtime) > IDLE_SECONDS
        return True

    with (folder / "lock").open() as lock:
        while True:
            if select.select([listener], [], [], 0.1)[0]:
                peer = listener.accept()[0]
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transports.append(paramiko.Transport(peer))
                transports[-1].add_server_key(host_key)
                transports[-1].start_server(threading.Event(), Login(folder, transports[-1]))
            transports = [transport for transport in transports if transport.is_active()]
            if transports:
                used = time.time()
            elif idle():
                fcntl.flock(lock, fcntl.LOCK_EX)
                if idle():
                    listener.close()
                    os.close(serving)
                    return
                fcntl.flock(lock, fcntl.LOCK_UN)


if __name__ == "__main__":
    # sh starts a background job with these ignored, and the hosts' commands would inherit that.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    os.chdir("/")
    serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3]))
