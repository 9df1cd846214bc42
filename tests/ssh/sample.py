"""Sent to hosts as if it were a module of fleet/remote."""

import fcntl
import os
import re
import subprocess
import sys
import threading
import time

from fleet.remote.channel import frames, helper
from fleet.remote.store import boot_id

held = []
progress = {"made": 0, "closed": 0}
meeting = threading.Barrier(20)


def echo(**arguments):
    return arguments


def about():
    return {"pid": os.getpid(), "python": sys.version_info[:2], "boot": boot_id()}


def read(path):
    with open(path, "rb") as file:
        return file.read()


def chatter():
    print("noise", flush=True)
    return os.system("echo noise; echo noise >&2; cat")


def unsendable():
    return {1}


def meet():
    return meeting.wait(60)


def lock(path):
    held.append(os.open(path, os.O_CREAT | os.O_WRONLY))
    fcntl.flock(held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)


def touch_at_exit(path):
    helper.at_exit(lambda: open(path, "w").close())
    helper.at_exit(lambda: 1 / 0)


def state():
    return progress


def flood():
    try:
        while True:
            progress["made"] += 1
            yield b"x" * 100_000
    finally:
        progress["closed"] += 1


def idle(path):
    try:
        yield "started"
        while True:
            time.sleep(0.05)
            yield None
    finally:
        open(path, "w").close()


def fail_midway():
    yield 1
    raise KeyError("gone")


def idle_then_read(path):
    """Idle until the path is there. Reading a FIFO then blocks."""
    while not os.path.exists(path):
        time.sleep(0.01)
        yield None
    yield read(path)


def hurry(ping=5, stuck=120, clean_up=10):
    frames.PING_SECONDS, helper.STUCK_SECONDS, helper.CLEAN_UP_SECONDS = ping, stuck, clean_up


def time_out(argv):
    subprocess.run(argv, timeout=0.01)


def read_at_exit(path):
    helper.at_exit(lambda: read(path))


def keep_the_interpreter():
    """No other thread runs until this pattern has failed, which takes years."""
    re.match("(a+)+b", "a" * 80)
