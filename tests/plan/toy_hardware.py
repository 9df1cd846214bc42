"""A made-up accelerator. With its line in the registry, this file is all that fleet knows of it."""

from fleet.facts import Chip
from fleet.plan.hardware.base import ContainerNeeds, Hardware, Smi


def parse(table, ids):
    """Each line is ID,NAME,HEALTH,USED,TOTAL."""
    rows = [line.split(",") for line in table.splitlines() if line.count(",") == 4]
    return [
        Chip(int(n), int(n), 0, name, health, int(used), int(total)) for n, name, health, used, total in rows
    ] or None


Z1 = Hardware(
    name="zeta-z1",
    chips=4,
    visible=("ZETA_VISIBLE",),
    device_prefix="/dev/zeta",
    smi=Smi("zeta-smi", table=("--csv",), parse=parse, folders=("/opt/zeta/bin",)),
    chip_name="^Z1$",
    driver_file="/opt/zeta/version",
    container=ContainerNeeds(controls=("/dev/zetactl",), mounts=("/opt/zeta",), exclusive=True),
    scripts=("/opt/zeta/env.sh",),
    imports=("torch_zeta",),
    collective_variables=("ZCCL_SOCKET_IFNAME",),
    build_target="zeta",
    build_env={"ZETA_ARCH": "z1"},
)
