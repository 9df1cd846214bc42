"""From roles to instances and ranks: which host runs what, on how many chips."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.errors import BadInput
from fleet.inventory.fields import MAX_CHIPS
from fleet.plan.chips import capacity, own_devices
from fleet.plan.model import Sizes
from fleet.plan.roles import RoleView

MAX_PROCESSES = 4096
LOCAL_SIZE = "data-parallel-size-local"
ATTENTION_DP = "attn-dp-size"  # SGLang 1.0's word for --dp-size with --enable-dp-attention


@dataclass
class Rank:
    """One process's place."""

    number: int
    host: str
    chips: int
    first_worker: int = 0  # how many of the instance's chips come before its own
    serves: bool = True  # takes requests; a follower does not
    nth: int = 0  # how many processes of its role come before it on its host
    devices: tuple[int, ...] = ()  # filled in by chips.assign


@dataclass
class Unit:
    """One instance's place."""

    role: RoleView
    number: int
    sizes: Sizes
    mode: str  # internal, hybrid, external or ray
    ranks: list[Rank]
    spans: bool = False  # its ranks are the nodes of one process group (--nnodes)
    nth: int = 0  # how many instances of its role come before it on its hosts

    @property
    def id(self) -> str:
        return f"{self.role.name}.{self.number}"

    @property
    def head(self) -> Rank:
        return self.ranks[0]

    @property
    def seat(self) -> int:
        """Sets its ports apart from its neighbours'. It is its first chip, so it moves only if its chips do."""
        return self.head.devices[0] if self.head.devices else self.nth * self.sizes.chips


def units_of(role: RoleView) -> list[Unit]:
    sizes = _sizes(role)
    mode = _mode(role, sizes)
    groups = _host_groups(role, sizes, mode)
    count = role.own.instances or len(groups)
    if count < len(groups):
        left = [host for group in groups[count:] for host in group[0]]
        problem = f"{count} instance(s) x {len(groups[0][0])} host(s) leaves {', '.join(left)} with nothing to run"
        fix = "Raise instances, spread an instance with hosts_per_instance, or take the role off those hosts."
        raise role.error(problem, fix, "instances", evidence=f"one instance is {sizes}")
    units: list[Unit] = []
    on_host: Counter[str] = Counter()
    for number in range(count):
        hosts, shares, spans = groups[number % len(groups)]
        ranks = _ranks(role, sizes, mode, list(zip(hosts, shares, strict=True)), spans)
        for rank in ranks:
            rank.nth = on_host[rank.host]
            on_host[rank.host] += 1
        if on_host.total() > MAX_PROCESSES:
            raise role.error(f"has more than the limit of {MAX_PROCESSES} processes", "Lower instances or dp.")
        units.append(Unit(role, number, sizes, mode, ranks, spans, nth=number // len(groups)))
    return units


def _sizes(role: RoleView) -> Sizes:
    if not role.is_engine:
        return Sizes(role.own.tp or 1, role.own.dp or 1, role.own.pp or 1)
    by_host = {host: _engine_sizes(role, host) for host in role.hosts}
    if len(set(by_host.values())) > 1:
        seen = "; ".join(f"{host}: {sizes}" for host, sizes in by_host.items())
        raise role.error("its hosts have different sizes", "Make it two roles of one kind.", "per_host", evidence=seen)
    sizes = by_host[role.hosts[0]]
    if sizes.dp_divides and sizes.tp % sizes.dp:
        problem = f"in SGLang dp divides tp, and tp {sizes.tp} / dp {sizes.dp} is not whole"
        raise role.error(problem, "Make tp, the total over all hosts, a multiple of dp.", "dp")
    if sizes.chips > MAX_CHIPS:
        raise role.error(f"{sizes} is past the limit of {MAX_CHIPS} for one instance", "Check the sizes.")
    return sizes


def _engine_sizes(role: RoleView, host: str) -> Sizes:
    tp, dp, pp = (role.stated(key, host) or 1 for key in ("tp", "dp", "pp"))
    if role.program == "sglang":
        if attention_dp := role.number(ATTENTION_DP, host):
            return Sizes(tp, attention_dp, pp, dp_divides=attention_dp > 1)
        attention = role.args(host).get("enable-dp-attention", role.own.dp is not None)
        return Sizes(tp, dp, pp, dp_divides=bool(attention) and dp > 1)
    pcp = role.number("prefill-context-parallel-size", host) or role.number("-pcp", host)
    return Sizes(tp, dp, pp, pcp or 1)


def _mode(role: RoleView, sizes: Sizes) -> str:
    if role.program != "vllm":
        if role.own.dp_mode not in (None, "internal"):
            raise role.error("applies only to vLLM", "Remove it; instances makes separate servers.", "dp_mode")
        return "internal"
    args = role.args(role.hosts[-1])
    if "ray" in (args.get("distributed-executor-backend"), args.get("data-parallel-backend")):
        return "ray"
    if sizes.dp == 1:
        return "internal"
    if args.get("data-parallel-hybrid-lb") or not args.get("headless", True):
        return role.own.dp_mode or "hybrid"
    return role.own.dp_mode or ("external" if args.get("data-parallel-external-lb") else "internal")


def _host_groups(role: RoleView, sizes: Sizes, mode: str) -> list[tuple[Sequence[str], list[int], bool]]:
    """The role's hosts cut into runs that hold one instance each: the hosts, the chips on each, and `spans`."""
    groups: list[tuple[Sequence[str], list[int], bool]] = []
    nodes = role.number("nnodes", role.hosts[0]) if role.is_engine else None
    told = role.own.hosts_per_instance or nodes
    if nodes and nodes != told:
        raise role.error(f"says {told}, but args say nnodes {nodes}", "Keep one of them.", "hosts_per_instance")
    left = role.hosts
    while left:
        counts = [told] if told else range(1, len(left) + 1)
        splits = (_split(role, sizes, mode, left[:count], bool(nodes)) for count in counts if count <= len(left))
        shares, spans = next(filter(None, splits), ([], False))
        if not shares:
            raise _does_not_fit(role, sizes, left, told, len(groups))
        groups.append((left[: len(shares)], shares, spans))
        left = left[len(shares) :]
    return groups


def _split(role: RoleView, sizes: Sizes, mode: str, hosts: Sequence[str], nodes: bool) -> tuple[list[int], bool] | None:
    """How many chips one instance takes on each of exactly these hosts, if it can use them."""
    if not role.is_engine:
        counted = sizes.chips if role.own.tp or role.own.dp or role.own.pp else 0
        return [counted or own_devices(role, host) for host in hosts], False
    room = [capacity(role, host) for host in hosts]
    if mode == "ray":  # the chips belong to the roles that start Ray, unless vLLM starts its own
        started = any(other.command and (other.devices or other.tp) for other in role.inventory.roles.values())
        return ([0 if started or sizes.chips > room[0] else sizes.chips], False) if len(hosts) == 1 else None
    if not nodes and (role.program == "vllm" or len(hosts) == 1):
        stated = [role.number(LOCAL_SIZE, host) if mode != "external" else None for host in hosts]
        if copies := _deal(sizes.copies, [chips // sizes.group for chips in room], stated):
            return [count * sizes.group for count in copies], False
    share, rest = divmod(sizes.chips, len(hosts))
    if rest or share > min(room) or (len(hosts) == 1 and not nodes):
        return None
    if role.program == "sglang":
        return ([share] * len(hosts), len(hosts) > 1) if sizes.copies == 1 or len(hosts) == 1 else None
    if share < sizes.group:
        return ([share] * len(hosts), True) if sizes.group % share == 0 and mode != "hybrid" else None
    return ([share] * len(hosts), len(hosts) > 1) if nodes and share % sizes.group == 0 else None


def _deal(copies: int, room: list[int], stated: list[int | None]) -> list[int] | None:
    """DP ranks dealt to hosts like cards, so that equal hosts get equal shares. Every host must get one."""
    dealt = [count or 1 for count in stated]
    while sum(dealt) < copies:
        open_hosts = [index for index, count in enumerate(stated) if not count and dealt[index] < room[index]]
        if not open_hosts:
            return None
        dealt[min(open_hosts, key=dealt.__getitem__)] += 1
    return dealt if sum(dealt) == copies and all(map(int.__le__, dealt, room)) else None


def _ranks(role: RoleView, sizes: Sizes, mode: str, shares: list[tuple[str, int]], spans: bool) -> list[Rank]:
    if mode == "external":
        shares = [(host, min(chips, sizes.group)) for host, chips in shares for _ in range(0, chips, sizes.group)]
    ranks: list[Rank] = []
    before = 0
    for number, (host, chips) in enumerate(shares):
        leads = number == 0 or (mode in ("external", "hybrid") and before % sizes.group == 0)
        headless = role.is_engine and role.args(host).get("headless") is True
        if headless and number == 0:
            raise role.error("its first rank cannot be headless", "Remove headless: followers get it unasked.", "args")
        ranks.append(Rank(number, host, chips, before, serves=(leads and not headless) or not role.is_engine))
        before += chips
    return ranks


def _does_not_fit(role: RoleView, sizes: Sizes, left: Sequence[str], told: int | None, placed: int) -> BadInput:
    hosts = left[:told]
    room = [capacity(role, host) for host in hosts]
    have = " + ".join(f"{chips} on {host}" for host, chips in zip(hosts, room, strict=True) if chips < MAX_CHIPS)
    if told and told > len(left):
        problem = f"an instance takes {told} hosts, and the role has {len(role.hosts)}, which leaves {len(left)} over"
        return role.error(problem, "Add hosts, or change hosts_per_instance.", "hosts_per_instance")
    if sizes.chips > sum(room):
        problem = f"needs {sizes}, but has {have}" + (f" = {sum(room)}" if len(hosts) > 1 else "")
        if placed:
            problem = f"after {placed} instance(s), {', '.join(left)} is left over: one more {problem}"
        return role.error(problem, "Change tp, dp or pp, or the role's hosts. For a larger host, list its devices.")
    local = [f"{LOCAL_SIZE} is {count} on {host}" for host in hosts if (count := role.number(LOCAL_SIZE, host))]
    evidence = "; ".join([f"{sizes.chips} / {len(hosts)} = {sizes.chips / len(hosts):g} chips a host", *local])
    fix = f"Each host must hold whole copies of the model ({sizes.group} chips each), or an equal part of one."
    if role.program == "sglang":
        fix = "SGLang needs an equal share on each host, and over several hosts dp needs enable-dp-attention."
    return role.error(f"{sizes} cannot be split over {have or ', '.join(hosts)}", fix, evidence=evidence)
