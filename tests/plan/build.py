"""Small inventories for tests."""

from fleet.inventory import inventory_from_data
from fleet.plan import make_plan


def inventory(roles, hosts=1, **top):
    """Hosts h0, h1... A role without `hosts` is on h0."""
    if isinstance(hosts, int):
        hosts = {f"h{n}": {"address": f"198.51.100.{n + 1}"} for n in range(hosts)}
    roles = {name: {"hosts": ["h0"], **role} for name, role in roles.items()}
    data = {"hardware": "ascend-a3", "model": "/weights/m", "hosts": hosts, "roles": roles, **top}
    return inventory_from_data(data, "test.yaml")


def plan(roles, hosts=1, **top):
    return make_plan(inventory(roles, hosts, **top))


def on(*numbers, **role):
    return {"hosts": [f"h{n}" for n in numbers], **role}


def of(plan, role):
    return [process for process in plan.processes if process.role == role]


def line(process):
    return " ".join(process.argv)
