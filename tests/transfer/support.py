"""Folders to send, and what the kernel says about where their bytes went."""

import os
import subprocess

from tests.prepare.support import write

MB = 2**20


def weights(folder, megabytes=12):
    shards = {f"model-{number}.safetensors": os.urandom(megabytes * MB // 2 + number) for number in range(2)}
    return write(folder, {"config.json": "{}", "空 的/empty": "", **shards})


def differences(folder, host, path):
    """Empty if the host's folder has these files and no others, hidden ones included."""
    words = ["diff", "--recursive", "--brief", "--exclude=.fleet-copy.json", folder, host.path(path)]
    done = subprocess.run(words, capture_output=True, text=True)
    return done.stdout + done.stderr


def counters(network):
    """Bytes in and out of a host, or of the lab's controller."""
    table = subprocess.check_output(["nsenter", f"--net={network.network}", "cat", "/proc/net/dev"], text=True)
    (fields,) = (line.split(":")[1].split() for line in table.splitlines() if " eth0:" in line)
    return int(fields[0]), int(fields[8])


def listeners(host):
    return [line.split()[3] for line in host.out("ss -Hltn").splitlines() if not line.split()[3].endswith(":22")]


def partial_files(host, path):
    return list(host.path(path).rglob(".fleet-*.part"))


def partial_bytes(host, path):
    return sum(os.stat(file).st_blocks * 512 for file in partial_files(host, path) if file.exists())
