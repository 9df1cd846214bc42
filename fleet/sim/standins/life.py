"""How a stand-in starts, loads, holds chips and dies. The FLEET_SIM_ variables change each step."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from . import READY, host

SHARDS = 10
_children: list[int] = []
_pipes: list[int] = []  # to the worker, and from it


def knob(name: str, default: str = "") -> str:
    return os.environ.get("FLEET_SIM_" + name, default)


def say(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(1, line.encode(errors="replace") + b"\n")


def log_as_vllm(text: str, level: str = "INFO", who: str = "APIServer", pid: int = 0) -> None:
    if level == "INFO" and os.environ.get("VLLM_LOGGING_LEVEL", "INFO").upper() not in ("INFO", "DEBUG"):
        return
    prefix = f"({who} pid={pid or os.getpid()})"
    coloured = prefix if os.environ.get("NO_COLOR") else f"\x1b[0;36m{prefix}\x1b[0;0m"
    say(f"{coloured} {level} {time.strftime('%m-%d %H:%M:%S')} [simulated.py:1] {text}")


def kv_link_is_down(dp_rank: int) -> bool:
    return knob("KV_LINK_DOWN") in ("all", str(dp_rank))


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + host.PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {what}")
        time.sleep(0.005)


def begin(program: str) -> None:
    if knob("DUMP"):
        with open(knob("DUMP"), "a") as file:
            start = {"argv": [program, *sys.argv[1:]], "env": dict(os.environ), "pid": os.getpid(), "cwd": os.getcwd()}
            file.write(json.dumps(start) + "\n")
    if knob("STRAY"):
        _leave_a_stray()
    signal.signal(signal.SIGTERM, _on_term)
    signal.signal(signal.SIGINT, lambda *_: leave(0))
    sys.excepthook = lambda kind, error, _: fail(f"{kind.__name__}: {error}")
    say(f"This {program} is simulated: a stand-in that loads no weights and uses no NPU.")


def _on_term(*_: object) -> None:
    if not knob("IGNORE_TERM"):
        leave(0)
    if knob("IGNORE_TERM") == "once":
        del os.environ["FLEET_SIM_IGNORE_TERM"]
    say("SIGTERM ignored")


def leave(status: int) -> NoReturn:
    for child in _children:
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    os._exit(status)


def fail(line: str) -> NoReturn:
    say(f'Traceback (most recent call last):\n  File "<simulated>", line 1, in <module>\n{line}')
    leave(1)


def load(seconds: float = 0, shows_bar: bool = False) -> None:
    """Take the time that loading takes, and fail half-way if asked to."""
    for done in range(SHARDS + 1):
        if done:
            time.sleep(float(knob("LOAD_SECONDS", str(seconds))) / SHARDS)
        if shows_bar:
            say(f"Loading safetensors checkpoint shards: {100 * done // SHARDS:3}% Completed | {done}/{SHARDS}")
        if done == SHARDS // 2 and _must_fail():
            fail(knob("FAIL_LINE", "RuntimeError: simulated failure"))


def _must_fail() -> bool:
    if knob("FAIL") != "once":
        return knob("FAIL") == "always"
    # Identify the process by its arguments. Paths are left out, as they differ from one attempt to the next.
    who = " ".join(word for word in sys.argv[1:] if "/" not in word)
    marker = Path(knob("STATE") or host.ROOT / "var/tmp", f"fleet-sim-failed-{zlib.crc32(os.fsencode(who)):x}")
    first = not marker.exists()
    marker.touch()
    return first


def ready() -> None:
    """Logs the ready line, and returns only when a worker dies."""
    say(READY)
    while not _children:
        signal.pause()
    os.wait()
    _children.clear()


def check_model(path: str) -> None:
    # --sim never looks at the user's weights.
    if not host.ADDRESS and os.path.isabs(path) and not os.path.exists(os.path.join(path, "config.json")):
        fail(f"OSError: Can't load the configuration of '{path}': no directory containing a config.json file")


def check_nics() -> None:
    known = [name for _, name in socket.if_nameindex()]
    for nic in filter(None, os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")):
        if nic not in known:
            fail(f"RuntimeError: [enforce fail at gloo/transport/tcp/device.cc] Unable to find address for: {nic}")


def start_worker(title: str, chips: int, dies_with_parent: bool = False) -> int:
    """Fork the renamed child that holds the chips. Call it before any thread or socket exists."""
    held = _take_chips(chips)
    (asked, ask), (answered, answer) = os.pipe(), os.pipe()
    parent, child = os.getpid(), os.fork()
    if child == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN if knob("IGNORE_TERM") == "always" else signal.SIG_DFL)
        _retitle(title)
        deadlocked: list[bool] = []
        signal.signal(signal.SIGUSR1, lambda *_: deadlocked.append(True))
        while not dies_with_parent or os.getppid() == parent:
            if select.select([] if deadlocked else [asked], [], [], 0.5)[0] and not deadlocked:
                os.write(answer, os.read(asked, 4096))
        os._exit(0)
    _children.append(child)
    _pipes[:] = ask, answered
    for descriptor in (*held, asked, answer):
        os.close(descriptor)
    return child


def wait_for_worker() -> None:
    """A request needs the worker, as in the real engines. SIGUSR1 makes the worker hang without stopping."""
    os.write(_pipes[0], b".")
    os.read(_pipes[1], 1)


def _take_chips(count: int) -> list[int]:
    if host.HARDWARE not in host.ASCEND:
        return []
    present = sorted(int(node.name[7:]) for node in host.ROOT.glob("dev/davinci[0-9]*"))
    chosen = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    # A container that is given some of the chips numbers them from 0.
    visible = [present[int(n)] for n in chosen.split(",") if int(n) < len(present)] if chosen else present
    if len(visible) < count:
        fail(f"RuntimeError: Invalid device ID: this process needs {count} chips and can see {len(visible)}")
    held = [os.open(host.ROOT / f"dev/davinci{chip}", os.O_RDONLY) for chip in visible[:count]]
    try:
        for descriptor in held:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        fail("ValueError: Free memory on device (5.9/61.0 GiB) on startup is less than desired GPU memory utilization")
    return held


def _retitle(title: str) -> None:
    """What setproctitle does: overwrite the command line and, without SPT_NOENV, the environment."""
    with contextlib.suppress(OSError, ValueError):
        Path("/proc/self/comm").write_text(title[:15])
        args, args_end, env, env_end = map(int, Path("/proc/self/stat").read_text().split()[47:51])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(args)
            memory.write(title.encode()[: args_end - args - 1].ljust(args_end - args, b"\0"))
            if not os.environ.get("SPT_NOENV"):
                memory.seek(env)
                memory.write(bytes(env_end - env))


def _leave_a_stray() -> None:
    middle = os.fork()
    if middle:
        os.waitpid(middle, 0)
        return
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    stray = os.fork()
    if stray:
        say(f"stray pid={stray}")
    else:
        _retitle("stray-worker")
        time.sleep(3600)
    os._exit(0)
