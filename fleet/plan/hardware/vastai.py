"""VastAI hosts."""

from fleet.plan.hardware.ascend import MOONCAKE
from fleet.plan.hardware.base import Hardware

VA16 = Hardware(
    name="vastai-va16",
    # The VA16 image documents the first variable, and the vendor's own recipes use the second.
    visible=("VACC_VISIBLE_MODULES", "VACC_VISIBLE_DEVICES"),
    device_prefix="/dev/vacc",
    kv=MOONCAKE,
    build_target="empty",
)
