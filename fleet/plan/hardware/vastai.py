"""VastAI hosts."""

from fleet.plan.hardware.base import Hardware

# The VA16 image documents the first variable, and the vendor's own recipes use the second.
MODELS = [
    Hardware("vastai-va16", vendor="vastai", chips=None, visible=("VACC_VISIBLE_MODULES", "VACC_VISIBLE_DEVICES"))
]
