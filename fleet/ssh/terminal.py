"""An interactive command on a host, joined to the user's terminal."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import termios
import tty
from collections.abc import Sequence

from paramiko import Channel

from fleet.ssh.bootstrap import command_line
from fleet.ssh.errors import lost

_EXEC = """import os,signal,sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
argv = {argv!r}
try: os.execvp(argv[0], argv)
except OSError as error: print(argv[0] + ":", error.strerror, file=sys.stderr); sys.exit(127)"""


def interact(host: str, channel: Channel, python: str, argv: Sequence[str]) -> int:
    with contextlib.ExitStack() as restore:
        on_terminal = os.isatty(0)
        if on_terminal:
            channel.get_pty(os.environ.get("TERM", "xterm"), *shutil.get_terminal_size())
            restore.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
        # Hex passes through any login shell as it is.
        code = _EXEC.format(argv=list(argv)).encode().hex()
        channel.exec_command(command_line(python, f'exec(bytes.fromhex("{code}"))'))
        _relay(channel, on_terminal)
    rc = channel.recv_exit_status()
    if rc < 0 and not channel.get_transport().is_active():
        raise lost(host, "the connection was lost")
    return rc if rc >= 0 else 255  # killed by a signal, reported as ssh does


def _relay(channel: Channel, on_terminal: bool) -> None:
    size = shutil.get_terminal_size()
    typed, typing = b"", True
    with open(1, "wb", closefd=False) as stdout, open(2, "wb", closefd=False) as stderr:
        while True:
            ended = channel.eof_received or channel.closed
            while channel.recv_ready():
                stdout.write(channel.recv(65536))
                stdout.flush()
                if not ended:
                    break  # so that Ctrl-C gets through a flood of output
            while channel.recv_stderr_ready():
                stderr.write(channel.recv_stderr(65536))
                stderr.flush()
            if ended:
                return
            if typed and channel.send_ready():
                with contextlib.suppress(OSError):
                    typed = typed[channel.send(typed) :]
            sources = [channel.fileno()]
            if typing and not typed:
                sources.append(0)
            if 0 in select.select(sources, [], [], 0.01 if typed else 0.2)[0]:
                typed = os.read(0, 32000)
                if not typed:
                    typing = False
                    channel.shutdown_write()
            if on_terminal and shutil.get_terminal_size() != size:
                size = shutil.get_terminal_size()
                channel.resize_pty(*size)
