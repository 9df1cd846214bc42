"""An image as the source of a transfer, and Docker as its target."""

from __future__ import annotations

import contextlib
import os

from fleet.remote import store
from fleet.remote.prepare import docker
from fleet.remote.transfer import parties, spool
from fleet.remote.transfer.stream import Replay
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.transfer.types import Joined, Joining


@work("getting ready to send an image")
def offer(
    joining: Joining,
    client: list[str],
    name: str,
    platform: str | None,
    stack: list[str],
    drop: list[str],
    known: dict[str, str],
) -> Joined:
    return parties.join(joining, Replay(lambda: docker.saved_pieces(client, name, platform, stack, drop, known)))


@work("getting ready to load an image", hung="disk or docker")
def accept(joining: Joining, client: list[str], stream: str, size: int, folder: str, room: int) -> Joined:
    """Docker needs `room` in its `folder`, which the spool file must not take away."""
    shares_disk = True
    with contextlib.suppress(OSError):
        shares_disk = os.stat(folder).st_dev == os.stat(store.host_path("/var/tmp")).st_dev
    file = spool.open_spool(stream, size + (room if shares_disk else 0))
    return parties.join(joining, spool.Spool([*client, "load"], size, file))
