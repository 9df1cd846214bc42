"""The host that a stand-in runs on: its folder, its chips and its network."""

from __future__ import annotations

import errno
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(os.path.abspath(__file__), *[".."] * 7).resolve()  # above usr/local/lib/python3.N/site-packages/PACKAGE
ADDRESS_FILE = "etc/fleet-sim-address"
HARDWARE_FILE = "usr/local/Ascend/driver/lib64/fleet-sim-hardware"  # containers get it with the driver
SUPER_POD_FILE = "usr/local/Ascend/driver/lib64/fleet-sim-super-pod"  # on A3: the pod's id and the server's index
PATIENCE = float(os.environ.get("FLEET_SIM_WAIT_SECONDS", "60"))
WILDCARDS = ("", "0.0.0.0", "::")

# cards, chips on a card, MB on a chip, and the chip's name in npu-smi
ASCEND = {
    "ascend-a2": (8, 1, 65536, "910B3"),
    "ascend-a3": (8, 2, 65536, "Ascend910"),
    "ascend-a5": (8, 1, 98304, "Ascend950DT"),
    "ascend-310p": (4, 2, 44280, "310P3"),
}


def _setting(path: str) -> str:
    return (ROOT / path).read_text() if (ROOT / path).exists() else ""


ADDRESS = _setting(ADDRESS_FILE)  # only under --sim, where hosts share a network and are told apart by address
HARDWARE = _setting(HARDWARE_FILE)
SUPER_POD = _setting(SUPER_POD_FILE)


def _seen_from_here(address: str) -> str:
    return ADDRESS if ADDRESS and address in (*WILDCARDS, "localhost", "127.0.0.1", "::1") else address


def is_simulated(address: str) -> bool:
    """Whether a stand-in may dial this address. Under --sim nothing leaves the deployment's own /24."""
    subnet, _, last = _seen_from_here(address).rpartition(".")
    return not ADDRESS or (subnet == ADDRESS.rpartition(".")[0] and last.isdigit())


def split(url: str) -> tuple[str, int]:
    """The address and port of `[scheme://]address:port[/path]`."""
    address, _, port = url.split("://")[-1].split("/")[0].rpartition(":")
    return address.strip("[]"), int(port)


def bind(address: str, port: int, shared: bool = False) -> socket.socket:
    address = _seen_from_here(address)
    if ADDRESS and address != ADDRESS:
        raise OSError(errno.EADDRNOTAVAIL, os.strerror(errno.EADDRNOTAVAIL), f"{address}:{port}")
    bound = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
    bound.bind((address, port))
    return bound


def dial(address: str, port: int, patience: float = 0) -> socket.socket:
    if not is_simulated(address):
        raise OSError(errno.ENETUNREACH, f"{address} is not a host of this simulation")
    deadline = time.monotonic() + patience
    while True:
        try:
            return socket.create_connection((_seen_from_here(address), port), timeout=30)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise ConnectionError(f"cannot connect to {address}:{port}: {error}") from None
            time.sleep(0.05)


def send(peer: socket.socket, message: Any) -> None:
    peer.sendall(json.dumps(message).encode() + b"\n")


def receive(peer: socket.socket) -> Any:
    with peer.makefile("rb") as file:
        message = json.loads(file.readline() or '{"error": "Connection closed by peer"}')
    if "error" in message:
        raise ConnectionError(message["error"])
    return message


def ask(address: str, port: int, message: Any, patience: float = 0) -> Any:
    with dial(address, port, patience) as peer:
        send(peer, message)
        return receive(peer)


def answer(address: str, port: int, reply: Callable[[Any], Any]) -> int:
    """Listen in the background, and answer each `ask`. Returns the port."""
    listener = bind(address, port)
    listener.listen(64)

    def accept() -> None:
        while True:
            with listener.accept()[0] as peer:
                peer.settimeout(5)
                try:
                    send(peer, reply(receive(peer)))
                except (OSError, ValueError, LookupError, TypeError):
                    continue  # a port probe, or some other protocol

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])
