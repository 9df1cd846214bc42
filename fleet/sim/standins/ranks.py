"""The ranks of one instance connect to each other. Each worker must join once, and all with the same sizes."""

from __future__ import annotations

import select
import socket

from . import host, life


def meet(address: str, port: int, workers: range, world: int, shape: dict[str, int]) -> list[socket.socket]:
    """Wait until workers 0 to `world` - 1 are all there. Returns the connections, which stay open."""
    if not workers or workers.stop > world:
        life.fail(f"ValueError: ranks {workers.start} to {workers.stop - 1} do not fit a world of size {world}")
    if len(workers) == world:
        return []
    if workers.start == 0:
        return _gather(address, port, set(workers), world, shape)
    head = host.dial(address, port, host.PATIENCE)
    host.send(head, {"workers": list(workers), "shape": shape})
    head.settimeout(None)
    host.receive(head)
    return [head]


def _gather(address: str, port: int, present: set[int], world: int, shape: dict[str, int]) -> list[socket.socket]:
    listener = host.bind(address, port)
    listener.listen(world)
    peers = []
    while len(present) < world:
        if not select.select([listener], [], [], host.PATIENCE)[0]:
            life.fail(f"TimeoutError: Timed out waiting for clients. {len(present)}/{world} clients joined.")
        peer = listener.accept()[0]
        try:
            hello = host.receive(peer)
        except (OSError, ValueError):
            continue  # a port probe
        if hello["shape"] != shape:
            life.fail(f"RuntimeError: Configuration mismatch between ranks: {hello['shape']} joined {shape}")
        if present & set(hello["workers"]):
            life.fail(f"RuntimeError: rank {min(present & set(hello['workers']))} joined twice")
        present.update(hello["workers"])
        peers.append(peer)
    for peer in peers:
        host.send(peer, {})
    return [*peers, listener]


def lost(peers: list[socket.socket], wait: float | None = 0) -> bool:
    """Whether a rank has gone. Nothing is sent after the meeting, so a readable connection is a closed one."""
    connected = [peer for peer in peers if not peer.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)]
    return bool(select.select(connected, [], [], wait)[0])
