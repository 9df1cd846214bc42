"""Runs one command so that it can change nothing but one folder. Needs Linux 5.12 and user namespaces, not root.

Started by path, as `sandbox.py FOLDER host|controller COMMAND...`, so it imports nothing of fleet.
"""

from __future__ import annotations

import ctypes
import errno
import os
import pwd
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

CANNOT_CONFINE = 125
# fleet's own login runs programs from these folders, and writes there, outside the sandbox.
SYSTEM_FOLDERS = ("usr", "etc", "dev", "var", "vllm-workspace")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")

CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID = 0x20000, 0x8000000, 0x10000000, 0x20000000
MS_RDONLY, MS_BIND, MS_REC, MS_PRIVATE = 1, 0x1000, 0x4000, 0x40000
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE = 442, -100, 0x8000
MOUNT_ATTR_RDONLY, MOUNT_ATTR_NODEV = 1, 4
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 1, 22, 24, 38
SECCOMP_MODE_FILTER, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO = 2, 0x7FFF0000, 0x50000
BPF_LOAD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
SYS_SOCKET = {"x86_64": 41, "aarch64": 198}


def main(root: str, kind: str, *command: str) -> int:
    try:
        files = {"/run/passwd": _passwd(f"{root}/home")}
        if os.path.exists(f"{root}/usr/local/bin/npu-smi"):
            files |= _npu_smi(f"{root}/usr/local/bin/npu-smi")
        _unshare()
        if init := os.fork():
            return _wait_for(init)
        # This is process 1 of the new namespace. When it ends, the kernel ends all that the command left behind.
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        _mount_view(root, kind == "host", files)
        _drop_privileges()
        _refuse_unix_sockets()
        os.chdir(f"{root}/home")
        if child := os.fork():
            return _wait_for(child)
        _lead_process_group()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execve(command[0], command, {**os.environ, "PATH": f"/run/bin:{os.environ['PATH']}"})
    except OSError as error:
        print(error, file=sys.stderr)
        return CANNOT_CONFINE


def _passwd(home: str) -> str:
    """The accounts, with this one's home moved: ssh looks for keys there, whatever HOME says."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = "user"
    return f"{name}:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n" + os.fsdecode(Path("/etc/passwd").read_bytes())


def _npu_smi(program: str) -> dict[str, str]:
    """In the sandbox npu-smi cannot see the engines, and would call their chips idle. So it runs beforehand."""
    table = subprocess.run([program, "info"], stdin=subprocess.DEVNULL, capture_output=True).stdout
    script = '#!/bin/sh\n[ "$*" = info ] && exec cat /run/npu-smi\nexec "$FLEET_ROOT/usr/local/bin/npu-smi" "$@"\n'
    return {"/run/npu-smi": os.fsdecode(table), "/run/bin/npu-smi": script}


def _unshare() -> None:
    uid, gid = os.getuid(), os.getgid()
    _libc("unshare", CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


def _mount_view(root: str, is_host: bool, files: dict[str, str]) -> None:
    """Makes the machine's files read-only. Only `root` and the simulated /tmp stay writable."""
    _mount("none", "/", flags=MS_REC | MS_PRIVATE)
    _set_attributes("/", add=MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV, flags=AT_RECURSIVE)
    for device in filter(os.path.exists, DEVICES):
        _bind(device, device)
        _set_attributes(device, remove=MOUNT_ATTR_NODEV)
    _mount("devpts", "/dev/pts", options="newinstance,ptmxmode=666")
    _bind("/dev/pts/ptmx", "/dev/ptmx")

    # Opened now, since they may lie below a folder that is about to be covered.
    folder, python = (f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in (root, sys.base_prefix))
    _mount("tmpfs", "/run")  # it holds pipes that command the system, such as initctl
    for path, text in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(os.fsencode(text))
        Path(path).chmod(0o755)
    _bind("/run/passwd", "/etc/passwd")
    _bind(f"{folder}/dev/shm", "/dev/shm", writable=True)
    if is_host:  # the controller must still see a playbook that lies in /tmp
        _bind(f"{folder}/tmp", "/tmp", writable=True)
    for source, path in ((python, sys.base_prefix), (folder, root)):
        os.makedirs(path, exist_ok=True)
        _bind(source, path)

    _set_attributes(root, remove=MOUNT_ATTR_RDONLY)
    for name in (*SYSTEM_FOLDERS, "home", "tmp"):  # a mount point cannot be swapped for a link that leads outside
        _bind(f"{root}/{name}", f"{root}/{name}")
        if name in SYSTEM_FOLDERS:
            _set_attributes(f"{root}/{name}", add=MOUNT_ATTR_RDONLY)
    _discard_writes(f"{root}/var/tmp")
    _mount("proc", "/proc", flags=MS_RDONLY)


def _discard_writes(folder: str) -> None:
    """Commands may write among fleet's records, but no change may last: `restart` runs the scripts stored there."""
    for scratch in ("/run/upper", "/run/work"):
        os.mkdir(scratch)
    os.chdir(folder)  # a path with a comma or a colon could not go in the mount options
    _mount("overlay", folder, options="lowerdir=.,upperdir=/run/upper,workdir=/run/work")


def _drop_privileges() -> None:
    """Without capabilities, not even root can undo the mounts."""
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        _prctl(PR_CAPBSET_DROP, capability)
    _prctl(PR_SET_NO_NEW_PRIVS, 1)


def _refuse_unix_sockets() -> None:
    """Docker, systemd and tmux take commands through Unix sockets, and a read-only mount does not prevent that."""
    machine = os.uname().machine
    if machine not in SYS_SOCKET:
        raise OSError(f"{machine} is not supported")
    steps = [
        (BPF_LOAD, 0, 0, 0),  # the system call's number
        (BPF_JUMP_IF_EQUAL, 0, 3, SYS_SOCKET[machine]),
        (BPF_LOAD, 0, 0, 16),  # its first argument
        (BPF_JUMP_IF_EQUAL, 0, 1, socket.AF_UNIX),
        (BPF_RETURN, 0, 0, SECCOMP_RET_ERRNO | errno.EACCES),
        (BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, struct.pack("HP", len(steps), ctypes.addressof(code)))


def _lead_process_group() -> None:
    """A shell's job control needs a group that it can see, and Ctrl-C must reach the command alone."""
    os.setpgid(0, 0)
    if os.isatty(0):
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        os.tcsetpgrp(0, os.getpid())
        signal.signal(signal.SIGTTOU, signal.SIG_DFL)


def _wait_for(child: int) -> int:
    """Reap orphans until the child ends. Returns its status as a shell gives it."""
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _bind(source: str, target: str, writable: bool = False) -> None:
    _mount(source, target, flags=MS_BIND | MS_REC)
    if writable:
        _set_attributes(target, remove=MOUNT_ATTR_RDONLY)


def _mount(source: str, target: str, flags: int = 0, options: str = "") -> None:
    """Unless it binds, `source` is also the type of file system."""
    _libc("mount", os.fsencode(source), os.fsencode(target), os.fsencode(source), flags, options.encode(), on=target)


def _set_attributes(path: str, add: int = 0, remove: int = 0, flags: int = 0) -> None:
    change = struct.pack("4Q", add, remove, 0, 0)
    _libc("syscall", SYS_MOUNT_SETATTR, AT_FDCWD, os.fsencode(path), flags, change, len(change), on=path)


def _prctl(option: int, first: int, second: int | bytes = 0) -> None:
    _libc("prctl", option, first, second, 0, 0)


def _libc(name: str, *arguments: int | bytes, on: str | None = None) -> None:
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    if function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}", on)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
