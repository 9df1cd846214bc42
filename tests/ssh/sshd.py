"""A real sshd on loopback that a test configures as it likes.

It has a mount namespace in which the account files, sudoers and PAM are the test's own, and a PID namespace,
so that nothing it starts can outlive it.
"""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from fleet.inventory import Ssh

PASSWORD = "s3cret 口令 $(x)"
USERS = {"ann": "bash", "free": "bash", "nosudo": "bash", "tcsh": "tcsh", "zsh": "zsh", "dash": "dash"}
FIRST_UID = 61000


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def keygen(path, *options, passphrase=""):
    options = options or ("-t", "ed25519")
    subprocess.run(["ssh-keygen", "-q", *options, "-N", passphrase, "-C", path.name, "-f", path], check=True)
    return path


def public(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def find_python(version):
    """An interpreter of this version on PATH or under pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser(f"~{Path('/proc/self').owner()}/.pyenv"))
    for candidate in [*pyenv.glob(f"versions/{version}.*/bin/python3"), shutil.which(f"python{version}")]:
        if candidate and subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return candidate
    return None


class Sshd:
    def __init__(self, folder, *settings, host_keys=("ed25519",), pam=None, port=None):
        self.folder = folder
        self.port = port or free_port()
        folder.chmod(0o755)
        self.key = keygen(folder / "id")
        self.authorized = folder / "authorized_keys"
        self.authorize(self.key)
        self.host_keys = [keygen(folder / f"host_{kind}", "-t", kind) for kind in host_keys]
        self.bin = folder / "bin"
        self.bin.mkdir()
        self.log = folder / "log"
        self._write_accounts(pam)
        self.start(*settings)

    def start(self, *settings):
        """Of two settings with one name, sshd takes the first: the test's."""
        lines = [
            *settings,
            f"ListenAddress 127.0.0.1:{self.port}",
            *(f"HostKey {key}" for key in self.host_keys),
            f"AuthorizedKeysFile {self.authorized}",
            f"SetEnv PATH={self.bin}:/usr/bin:/bin",
            "StrictModes no",
            "PermitRootLogin yes",
            "KbdInteractiveAuthentication no",
            "PidFile none",
        ]
        (self.folder / "sshd_config").write_text("\n".join(lines) + "\n")
        self.log.write_text("")
        folder = shlex.quote(str(self.folder))
        script = f"""
            mount -t tmpfs run /run && mkdir /run/sshd
            for f in passwd shadow sudoers pam.d; do [ ! -e /etc/$f ] || mount --bind {folder}/$f /etc/$f; done
            /usr/sbin/sshd -D -f {folder}/sshd_config -E {folder}/log & wait"""
        argv = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "bash", "-ec", script]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=log)
        wait_for(lambda: "Server listening" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        """Killing the namespace's first process kills all the others."""
        for pid in self._children(self.process.pid):
            os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def restart(self, *settings):
        self.stop()
        self.start(*settings)

    def authorize(self, key):
        with self.authorized.open("a") as file:
            file.write(public(key) + "\n")

    def home(self, user):
        return self.folder / "home" / user

    def ssh(self, **fields):
        return Ssh(**{"host": "127.0.0.1", "port": self.port, "user": "ann", "key": str(self.key), **fields})

    def logins(self):
        return self.log.read_text().count("Accepted ")

    def processes(self, word=""):
        """The pids, as we see them, of this server's processes with a word in their command line."""
        found, parents = [], [self.process.pid]
        while parents:
            children = self._children(parents.pop())
            parents += children
            for pid in children:
                with contextlib.suppress(OSError):
                    if word in (line := Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")) and line:
                        found.append(pid)
        return found

    @staticmethod
    def _children(parent):
        children = []
        for stat in Path("/proc").glob("[0-9]*/stat") if not Path("/proc/thread-self/children").exists() else ():
            with contextlib.suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                    children.append(int(stat.parent.name))
        with contextlib.suppress(OSError):
            for file in Path(f"/proc/{parent}/task").glob("*/children"):
                children += map(int, file.read_text().split())
        return children

    def _write_accounts(self, pam):
        hashed = (
            subprocess.check_output(["openssl", "passwd", "-6", "-stdin"], input=PASSWORD.encode()).decode().strip()
        )
        passwd = [f"root:x:0:0::{self.home('root')}:/bin/bash", "sshd:x:60999:65534::/run/sshd:/bin/false"]
        self.home("root").mkdir(parents=True)
        for uid, (user, shell) in enumerate(USERS.items(), FIRST_UID):
            passwd.append(f"{user}:x:{uid}:65534::{self.home(user)}:{shutil.which(shell)}")
            self.home(user).mkdir()
            os.chown(self.home(user), uid, 65534)
        (self.folder / "passwd").write_text("\n".join(passwd) + "\n")
        (self.folder / "shadow").write_text(
            "".join(f"{user}:{hashed}:19000:0:99999:7:::\n" for user in ["root", *USERS])
        )
        (self.folder / "sudoers").write_text(
            "Defaults !fqdn, !lecture, !syslog, timestamp_timeout=0\nann ALL=(ALL) ALL\nfree ALL=(ALL) NOPASSWD: ALL\n"
        )
        (self.folder / "sudoers").chmod(0o440)
        (self.folder / "pam.d").mkdir()
        rules = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"
        for service in ("sshd", "sudo"):
            (self.folder / "pam.d" / service).write_text(rules + (pam or ""))
