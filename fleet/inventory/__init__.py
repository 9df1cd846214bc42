"""YAML to a typed Inventory. Errors carry the file, the line and the key."""

from fleet.inventory.document import to_yaml
from fleet.inventory.load import (
    inventory_from_data,
    json_schema,
    load_inventory,
    parse_inventory,
    to_data,
    workload_with,
)
from fleet.inventory.schema import (
    Alerts,
    Container,
    Gateway,
    Host,
    Image,
    Install,
    Inventory,
    Kv,
    KvPool,
    Model,
    Nic,
    PerHost,
    Pip,
    Ready,
    Role,
    RoleKv,
    Slo,
    Ssh,
    Templates,
    Tuning,
    Verify,
    Workload,
)
from fleet.inventory.values import Raw

__all__ = [
    "Alerts", "Container", "Gateway", "Host", "Image", "Install", "Inventory", "Kv", "KvPool", "Model", "Nic",
    "PerHost", "Pip", "Raw", "Ready", "Role", "RoleKv", "Slo", "Ssh", "Templates", "Tuning", "Verify", "Workload",
    "inventory_from_data", "json_schema", "load_inventory", "parse_inventory", "to_data", "to_yaml", "workload_with",
]  # fmt: skip
