import json
import os
import pty
import select
import subprocess
import sys
import termios
from pathlib import Path

from fleet.inventory import Ssh
from fleet.ssh import Pool

STUBBORN = ["bash", "-c", 'trap "" TERM; sleep 9871 & echo started; wait']


def target(host, user="root", **fields):
    return Ssh(**{"host": host.address, **host.lab.ssh(user), **fields})


def whoami(ssh, become=False, **options):
    with Pool({"h": ssh}, **options) as pool:
        return pool.link("h", become).run(["id", "-un"]).stdout.strip()


def keygen(path, *options, passphrase=""):
    options = options or ("-t", "ed25519")
    subprocess.run(["ssh-keygen", "-q", *options, "-N", passphrase, "-C", path.name, "-f", path], check=True)
    return path


def public(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


def authorize(host, key):
    host.write("/etc/ssh/authorized_keys", host.read("/etc/ssh/authorized_keys") + public(key) + "\n")


def is_free(host, lock):
    return host.run(["flock", "-n", lock, "true"], check=False).returncode == 0


def sshd_log(host):
    return host.read("/run/lab/sshd.log")


class Terminal:
    """A Python script on a terminal of its own, with `pool` made from the targets."""

    def __init__(self, targets, script):
        start = (
            "import fcntl, json, sys, termios; from fleet.inventory import Ssh; from fleet.ssh import Pool\n"
            "fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
            "pool = Pool({name: Ssh(**ssh) for name, ssh in json.loads(sys.argv[1]).items()})\n"
        )
        described = json.dumps({name: ssh.model_dump(exclude_none=True) for name, ssh in targets.items()})
        self.keyboard, inner = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-c", start + script, described],
            stdin=inner,
            stdout=inner,
            stderr=inner,
            start_new_session=True,
        )
        os.close(inner)
        self.screen, self._seen = "", 0

    def _read(self):
        assert select.select([self.keyboard], [], [], 90)[0], f"stuck at: {self.screen}"
        try:
            self.screen += os.read(self.keyboard, 65536).decode(errors="replace")
        except OSError:
            return False
        return True

    def answer(self, question, text, end="\n"):
        while question not in self.screen[self._seen :]:
            assert self._read(), f"never asked '{question}': {self.screen}"
        self._seen = len(self.screen)
        os.write(self.keyboard, (text + end).encode())

    def finish(self):
        while self._read():
            pass
        self.process.wait()
        return self.screen

    @property
    def is_cooked(self):
        flags = termios.tcgetattr(self.keyboard)[3]
        return bool(flags & termios.ECHO and flags & termios.ICANON)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
