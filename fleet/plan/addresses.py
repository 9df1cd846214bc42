"""Small questions about network addresses."""

from __future__ import annotations

import ipaddress

WILDCARDS = ("0.0.0.0", "::")


def joined(address: str, port: int | None) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def is_ip(address: str) -> bool:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return True


def is_loopback(address: str) -> bool:
    return address == "localhost" or (is_ip(address) and ipaddress.ip_address(address).is_loopback)


def ip_on_host(address: str) -> str:
    """A value for a variable that takes only an IP address. The launch script looks a name up."""
    return address if is_ip(address) else "$FLEET_ADDRESS"
