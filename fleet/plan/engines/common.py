"""Steps that most engines' descriptions share."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence

from fleet.inventory.schema import SAME_AS
from fleet.plan.addresses import is_loopback
from fleet.plan.chips import capacity
from fleet.plan.instances import PlacedInstance, Rank
from fleet.plan.model import Sizes
from fleet.plan.placement import Placement
from fleet.plan.roles import RoleView

TORCH_CACHES = {"TRITON_CACHE_DIR": "/root/.triton/cache", "TORCHINDUCTOR_CACHE_DIR": "/tmp/torchinductor_root"}


def listening(placement: Placement, instance: PlacedInstance, rank: Rank) -> dict[str, object]:
    """--host and --port. A server binds every address, unless its host is known only by a loopback one."""
    role = instance.role
    address, stated = role.address(rank.host), role.args(rank.host).get("host")
    hidden = is_loopback(str(stated)) and not is_loopback(address)
    if hidden and role.is_engine and placement.of_kind("proxy"):
        problem = f"the proxy calls {role.name} at {address}, and cannot reach it on {stated}"
        raise role.flag_error("host", rank.host, problem, "Remove this flag.")
    wildcard = "::" if ":" in address else "0.0.0.0"
    default = address if is_loopback(address) and not role.bridged else wildcard
    port = placement.ports.of(instance, "http", rank.number)
    inside = next((inside for inside, outside in role.published.items() if outside == port), port)
    return {"host": stated or default, "port": inside}


def size_aliases(sizes: Mapping[str, str]) -> dict[str, str]:
    """Aliases from each way in which an inventory may spell tp, dp and pp to the engine's own flag."""
    return {flag: name for key, name in sizes.items() for flag in SAME_AS[key] if flag != name}


def size_flags(instance: PlacedInstance, rank: Rank) -> dict[str, object]:
    """One flag for each size that was stated. If the user wrote it as a long flag, that spelling is kept."""
    role = instance.role
    written = role.args(rank.host)
    flags: dict[str, object] = {}
    for key, name in role.flags.sizes.items():
        used = [flag for flag in role.flags_for(key) if flag in written]
        flags |= dict.fromkeys(used)
        spelt = next((flag for flag in used if written[flag] is not None and flag != key), name)
        size = role.stated(key, rank.host)
        removed = size == 1 and any(written[flag] is None for flag in used)
        flags[spelt] = None if removed else size
    return flags


def equal_share(role: RoleView, sizes: Sizes, hosts: Sequence[str]) -> int | None:
    """The chips on each host if all hosts take the same number, or None if they cannot."""
    share, rest = divmod(sizes.chips, len(hosts))
    fits = all(share <= capacity(role, host) for host in hosts)
    return share if fits and not rest else None


def words_after(argv: Sequence[str], program: str, modules: Sequence[str]) -> Sequence[str] | None:
    """What follows `PROGRAM serve`, or `python -m MODULE`. None if the command starts in another way."""
    if posixpath.basename(argv[0]) == program and list(argv[1:2]) == ["serve"]:
        words = argv[2:]
    elif len(argv) > 2 and argv[1] == "-m" and argv[2] in modules:
        words = argv[4:] if list(argv[3:4]) == ["serve"] else argv[3:]
    else:
        return None
    # The file that --config names may not be written until the launch, so the parser cannot be tried before.
    return None if "--config" in words else words
