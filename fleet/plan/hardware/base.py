"""What the plan needs to know of an accelerator."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    name: str
    vendor: str
    chips: int | None  # in the usual host; None where that varies. `devices` overrides it
    visible: tuple[str, ...] = ()  # variables that take a process's chip list; none if there are no chips
    scripts: tuple[str, ...] = ()  # sourced by default, where they exist; `a|b` takes the first that does
    library_folders: tuple[str, ...] = ()  # appended to the loader's path in a container
    pool_protocol: str = ""  # how memcache moves KV between these chips
    address_variables: tuple[str, ...] = ()
    hccl_variables: tuple[str, ...] = ()
    gloo_variables: tuple[str, ...] = ("GLOO_SOCKET_IFNAME",)
