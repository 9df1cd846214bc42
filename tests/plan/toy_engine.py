"""A made-up engine. With its line in the registry, this file is all that fleet knows of it."""

from fleet.plan import ports
from fleet.plan.engines.base import Engine, EngineCommand, MemoryUse
from fleet.plan.engines.common import equal_share, listening, size_flags, words_after
from fleet.plan.engines.proxies import Proxy
from fleet.plan.flags import FlagNames
from fleet.plan.instances import Shares
from fleet.plan.model import Gate

PROBE = """
def make_parser():
    from toyserve import parser
    return parser, []
"""


class Balancer(Proxy):
    def back_end_flags(self, back_ends):
        return {"upstreams": back_ends.urls("serve")}


class Toy(Engine):
    name, title, package = "toy", "Toy", "toyserve"
    flags = FlagNames(
        aliases={"-w": "world-size", "-c": "window"},
        sizes={"tp": "world-size"},
        ranks=("member",),
        ports={"meeting": "meeting-port"},
        context_length="window",
        memory_share="memory",
    )
    memory = MemoryUse(default_share=0.5, reserves_share=True)
    address_variable = "TOY_ADDRESS"
    probe_source = PROBE
    checkouts = ("toyserve",)
    compile_caches = {"TOY_CACHE": "/root/.toy"}  # noqa: RUF012

    def split(self, role, sizes, mode, hosts):
        share = equal_share(role, sizes, hosts)
        return share and Shares([share] * len(hosts), spans=len(hosts) > 1)

    def port_requests(self, instance, instances):
        yield from super().port_requests(instance, instances)
        if instance.spans:
            yield ports.head_request(instance, "meeting-port", "meeting", 7100)

    def proxy_for(self, proxy, instances):
        return Balancer("toy-balancer", ["toy-balance"], "/up")

    def command(self, placement, instance, rank):
        port = placement.ports.of(instance, "http", rank.number)
        return EngineCommand(
            self.name,
            ["toy", "serve", instance.role.model.path],
            Gate("http", port, "/up") if rank.serves else Gate("alive"),
            args={"member": rank.number if instance.spans else None},
            forced_args={
                **(listening(placement, instance, rank) if rank.serves else {}),
                **size_flags(instance, rank),
                "meeting-port": placement.ports.of(instance, "meeting"),
            },
            key_variables=("TOY_KEY",),
        )

    def arguments(self, argv):
        return words_after(argv, "toy", ())

    def build_env(self, hardware):
        return {"TOY_TARGET": hardware.build_target}


ENGINE = Toy()
