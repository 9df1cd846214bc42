"""The engines and the kinds of hardware that an inventory may name, and where each is described.

To add one, write its description and add its line here. The places are given as text, so that an inventory can be
validated without importing the plan, which is a layer above.
"""

ENGINES = {
    "vllm": "fleet.plan.engines.vllm:ENGINE",
    "sglang": "fleet.plan.engines.sglang:ENGINE",
}
DEFAULT_ENGINE = "vllm"

HARDWARE = {
    "ascend-a2": "fleet.plan.hardware.ascend:A2",
    "ascend-a3": "fleet.plan.hardware.ascend:A3",
    "ascend-a5": "fleet.plan.hardware.ascend:A5",
    "ascend-310p": "fleet.plan.hardware.ascend:ATLAS_310P",
    "vastai-va16": "fleet.plan.hardware.vastai:VA16",
    "cpu": "fleet.plan.hardware.cpu:CPU",
}
