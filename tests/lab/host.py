"""One test host, and the things that can be done to it."""

import contextlib
import functools
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

from tests.lab.docker import install_docker
from tests.lab.image import image_archive
from tests.lab.knobs import write_knobs
from tests.lab.support import PATH, hold, release, run, wait_for

HERE = Path(__file__).parent
PASSWORD = "lab pass'word-7"
USERS = {"root": 0, "alice": 2001, "bob": 2002, "carol": 2003}
SSHD = """
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/authorized_keys .ssh/authorized_keys
PermitRootLogin yes
UsePAM no
KbdInteractiveAuthentication no
StrictModes no
PrintMotd no
PrintLastLog no
Subsystem sftp internal-sftp
"""


@dataclass(frozen=True)
class Process:
    pid: int  # as the host sees it
    parent: int
    state: str
    name: str
    command: str


@functools.cache
def _password_hash():
    return run("openssl", "passwd", "-6", "-stdin", stdin=PASSWORD).stdout.strip()


def _text_of(path):
    with open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")


def home_of(user):
    return "/root" if user == "root" else f"/home/{user}"


class Host:
    def __init__(self, lab, name, address, *, own_network=True, share=()):
        self.lab, self.name, self.address = lab, name, address
        self._share = [str(path) for path in share]
        self._folder = lab.folder / "hosts" / name
        self._folder.mkdir(parents=True)
        self._init = None
        network = ["--net"] if own_network else []
        self._disk = hold(*lab.inside, "unshare", "--mount", *network, "bash", HERE / "disk.sh", self._folder)
        self._store = Path(f"/proc/{self._disk.pid}/root{self._folder}")
        self._root = self._store / "root"
        self.network = f"/proc/{self._disk.pid}/ns/net"

    def install(self, sshd, shell, docker):
        """Writes accounts and configuration."""
        passwd = ["sshd:x:101:65534::/run/sshd:/bin/false", "nobody:x:65534:65534::/:/bin/false"]
        groups = ["tty:x:5:", "shadow:x:42:", "docker:x:999:alice,carol", "nogroup:x:65534:"]
        for user, uid in USERS.items():
            passwd.append(f"{user}:x:{uid}:{uid}::{home_of(user)}:{shell}")
            groups.append(f"{user}:x:{uid}:")
            self.path(home_of(user)).mkdir(exist_ok=True)
            os.chown(self.path(home_of(user)), uid, uid)
        self.write("/etc/passwd", "\n".join(passwd) + "\n")
        self.write("/etc/group", "\n".join(groups) + "\n")
        self.write("/etc/shadow", "".join(f"{user}:{_password_hash()}:20000::::::\n" for user in USERS))
        self.write("/etc/sudoers", "root,alice ALL=(ALL:ALL) ALL\ncarol ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440)
        self.write("/etc/hosts", f"127.0.0.1 localhost\n{self.address} {self.name}\n")
        self.write("/etc/machine-id", os.urandom(16).hex() + "\n")
        self.write("/etc/profile", f"export PATH={PATH}\n")
        for emptied in ("/etc/bash.bashrc", "/etc/environment", "/etc/resolv.conf"):
            self.path("/etc").joinpath(Path(emptied).name).unlink(missing_ok=True)
            self.write(emptied, "")
        self.write("/etc/ssh/authorized_keys", Path(f"{self.lab.key}.pub").read_text())
        self.write("/etc/ssh/sshd_config", f"Include /etc/ssh/first.conf\n{SSHD}")
        self.write("/etc/ssh/first.conf", sshd + "\n")
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self.path("/etc/ssh/host_key"))
        self.host_key = self.read("/etc/ssh/host_key.pub").strip()
        self.docker_setup = "debian" if docker is True else docker
        if docker:
            install_docker(self, self.docker_setup)

    def mount(self, folder, path):
        """Shows a folder of this machine at `path`, read-only, from the next boot on."""
        self.path(path).mkdir(parents=True)
        target = f"{self._folder}/root{path}"
        run("nsenter", "--target", self._disk.pid, "--mount", "mount", "--bind", "-o", "ro", folder, target)

    # Power

    def boot(self):
        shutil.rmtree(self._store / "knobs", ignore_errors=True)
        write_knobs(self._store / "knobs")
        self._init = hold(
            *("nsenter", "--target", self._disk.pid, "--net", "--mount"),
            *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"),
            *("bash", HERE / "boot.sh", self._folder, self.name, *self._share),
        )
        # `unshare` waits outside the PID namespace; pivot_root moved it too.
        self._root = Path(f"/proc/{self._init.pid}/root")
        assert not self._root.samefile("/")
        wait_for(self.path("/run/sshd.pid").exists, f"sshd on {self.name}")
        if self.path("/etc/docker/daemon.json").exists():
            wait_for(lambda: "API listen on" in self.read("/run/lab/dockerd.log"), f"dockerd on {self.name}", 120)

    def power_off(self):
        if self._init:
            release(self._init)
        self._init, self._root = None, self._store / "root"

    def reboot(self):
        """Files stay; processes, /run, kernel settings and the boot id do not."""
        self.power_off()
        self.boot()

    def close(self):
        self.power_off()
        release(self._disk)

    # Commands and files

    def enter(self, user="root"):
        """The words that run a command on this host, without SSH."""
        assert self._init, f"{self.name} is off"
        spaces = f"/proc/{self._init.pid}/ns"
        words = ["nsenter", f"--target={self._init.pid}", "-n", "-m", "-u", "-i", f"--pid={spaces}/pid_for_children"]
        if user != "root":
            words += ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return [*words, "env", f"--chdir={home_of(user)}", f"HOME={home_of(user)}", f"USER={user}"]

    def run(self, command, *, user="root", **options):
        """Runs shell text or a list of words. Options: stdin, check (the default), timeout, env."""
        return run(*self.enter(user), *(["bash", "-c", command] if isinstance(command, str) else command), **options)

    def out(self, command, **options):
        return self.run(command, **options).stdout.strip()

    def spawn(self, command, *, user="root"):
        """Leaves shell text running in a session of its own, and returns its pid on the host."""
        detach = 'setsid bash -c "$0" </dev/null &>/dev/null & echo $!'
        return int(self.out(["bash", "-c", detach, command], user=user))

    def path(self, path):
        """Where the test finds a file of the host. Links are followed here, lest they lead to this machine."""
        found = self._root
        for part in Path(os.path.normpath(Path("/", path))).parts[1:]:
            found = found / part
            if found.is_symlink():
                found = self.path(Path("/", found.parent.relative_to(self._root), os.readlink(found)))
        return found

    def read(self, path):
        return self.path(path).read_text(encoding="utf-8", errors="replace")

    def write(self, path, content, mode=None):
        target = self.path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mode is not None:
            target.chmod(mode)

    def processes(self, containing=""):
        """The living ones, those in containers too."""
        found, top = [], self.path("/proc")
        for pid in filter(str.isdigit, os.listdir(top) if top.is_dir() else ()):
            with contextlib.suppress(OSError):
                command = _text_of(f"{top}/{pid}/cmdline").replace("\0", " ").strip()
                if containing in command:
                    name, _, rest = _text_of(f"{top}/{pid}/stat").partition("(")[2].rpartition(")")
                    state, parent = rest.split()[:2]
                    if state not in "ZX":
                        found.append(Process(int(pid), int(parent), state, name, command))
        return sorted(found, key=lambda process: process.pid)

    def workload(self):
        """All processes but the host's own: process 1, the sshd listener and Docker's daemons."""
        return [
            process
            for process in self.processes()
            if process.pid != 1
            and process.name not in ("dockerd", "containerd")
            and "[listener]" not in process.command
        ]

    def alive(self, pid):
        return any(process.pid == pid for process in self.processes())

    def kill(self, *pids, sig=signal.SIGKILL):
        for pid in pids:
            # A /proc/PID descriptor names exactly that process, whatever its number is out here.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                handle = os.open(self.path(f"/proc/{pid}"), os.O_DIRECTORY)
                try:
                    signal.pidfd_send_signal(handle, sig)
                finally:
                    os.close(handle)

    def tuning(self):
        """Every kernel setting that the host can change."""
        knobs = self._store / "knobs"
        patterns = ("vm/*", "kernel/*", "debug/sched/*", "cpu/cpu[0-9]*/cpufreq/scaling_governor")
        files = [path for pattern in patterns for path in knobs.glob(pattern)]
        return {str(path.relative_to(knobs)): path.read_text().strip() for path in files if path.is_file()}

    # Docker

    @property
    def docker_url(self):
        """For DOCKER_HOST, to lend this engine to the controller."""
        return f"unix://{self.path('/run/docker.sock')}"

    def docker(self, *words, **options):
        return self.out(["docker", *words], **options)

    def load_image(self, *args, **options):
        """Takes the arguments of `image_archive`."""
        run("sh", "-c", 'exec "$@" <"$0"', image_archive(*args, **options), *self.enter(), "docker", "load")

    # Faults

    def add_nic(self, name, address=None):
        commands = f"link add {name} type bridge\nlink set {name} up\n"
        self.ip(commands + (f"addr add {address}/24 dev {name}\n" if address else ""))

    def ip(self, commands):
        run("nsenter", f"--net={self.network}", "ip", "-batch", "-", stdin=commands)

    def cut(self):
        """Packets vanish, both ways, and nobody is told."""
        self.lab.ip(f"link set {self.port_name} nomaster\n")

    def mend(self):
        self.lab.ip(f"link set {self.port_name} master eth0\n")

    @property
    def port_name(self):
        return "port" + self.address.rpartition(".")[2]

    def freeze(self):
        """Every process stops; the kernel still acknowledges packets."""
        while running := [p.pid for p in self.processes() if p.pid != 1 and p.state not in "TD"]:
            self.kill(*running, sig=signal.SIGSTOP)

    def thaw(self):
        self.kill(*(process.pid for process in reversed(self.processes())), sig=signal.SIGCONT)

    def kill_ssh(self):
        """Kills the server's end of every SSH connection, and returns how many processes that took."""
        pids = [p.pid for p in self.processes() if p.name.startswith("sshd") and "[listener]" not in p.command]
        self.kill(*pids)
        return len(pids)

    def fill_disk(self, leave=0):
        """No more than `leave` bytes can be written, anywhere but in /run and /dev/shm."""
        usage = shutil.disk_usage(self._store)
        self._resize(usage.used + leave + (32 << 20))
        with open(self._store / "filler", "ab", buffering=0) as filler:
            with contextlib.suppress(OSError):
                while True:
                    filler.write(bytes(1 << 20))
            filler.truncate(max(0, filler.tell() - leave))

    def free_disk(self):
        (self._store / "filler").unlink(missing_ok=True)
        self._resize("64g")

    def _resize(self, size):
        run("nsenter", "--target", self._disk.pid, "--mount", "mount", "-o", f"remount,size={size}", self._folder)

    def spawn_as(self, pid):
        """Starts `sleep infinity` under the number of a process that has ended. Returns it, or None if it is taken."""
        script = (
            "for _ in {1..20}; do echo $(($0 - 1)) >/proc/sys/kernel/ns_last_pid; "
            'setsid "$@" </dev/null &>/dev/null & '
            "(($! == $0)) && exit; kill -9 $!; sleep 0.02; done; exit 1"
        )
        failed = self.run(["bash", "-c", script, str(pid), "sleep", "infinity"], check=False).returncode
        return None if failed else pid
