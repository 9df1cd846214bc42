"""Whether the ports of a stored revision are still free."""

from __future__ import annotations

from fleet.remote.lifecycle import procs
from fleet.remote.work import work


@work("looking at its ports")
def listening(ports: list[int], addresses: list[str]) -> list[int]:
    """Those of these ports on which a program listens, at any of these addresses."""
    found = {each.port for each in procs.tcp_sockets() if each.listening and each.address in addresses}
    return sorted(found.intersection(ports))
