"""What to do about a failed build, from what pip and the build printed."""

from __future__ import annotations

import re
from collections.abc import Mapping

_CAUSES = {
    r"externally-managed-environment": (
        "The system's packages own this Python. Set `python` to a virtual environment's, "
        "or allow the change with `env: {PIP_BREAK_SYSTEM_PACKAGES: 1}`."
    ),
    r"No module named pip$": (
        "This Python has no pip. Add it with `python -m ensurepip` or the system's python3-pip package, "
        "or set `python` to one that has it."
    ),
    r"libascend_hal\.so: cannot open": (
        "The build imports torch_npu, which found neither the NPU driver nor CANN's devlib folder. "
        "Add one of them to env.LD_LIBRARY_PATH, or set `env: {TORCH_DEVICE_BACKEND_AUTOLOAD: 0}`."
    ),
    r"dependency catlass is missing": (
        "The tree lacks its submodule csrc/third_party/catlass. Run `git submodule update --init --recursive` in it, "
        "or install it with `git`, which brings the submodules."
    ),
    r"error: downloading '.*' failed|Each download failed": (
        "The build itself downloads source code, and pip.index and pip.wheels do not serve that. Set env.https_proxy, "
        "or use an image of the fork's own release, whose copies are reused, or add the files to the fork: "
        "vllm-ascend looks in csrc/third_party/, which needs `git add --force`."
    ),
}


def advice_for(log: str, env: Mapping[str, str]) -> str:
    """`env` holds the variables that pip ran with. Empty if the cause is not one that we know."""
    for pattern, advice in _CAUSES.items():
        if re.search(pattern, log, re.MULTILINE):
            return advice
    missing = re.search(r"No matching distribution found for (.+)", log)
    if not missing:
        return ""
    if untrusted := re.search(r"located at (\S+) is not a trusted or secure host", log):
        return f"pip skipped the HTTP index at {untrusted[1]}. Name it in pip.index or pip.extra_index to trust it."
    if env.get("PIP_NO_INDEX"):
        return f"Add {missing[1]} to the folder pip.wheels, for the host's Python and processor, or set pip.index."
    if not re.search(r"Retrying \(Retry|Could not fetch URL", log):
        return (
            f"The index has no {missing[1]} for this host. Add an index to pip.extra_index, or a wheel to pip.wheels."
        )
    if env.get("PIP_INDEX_URL"):
        return "The host cannot reach the index. Check pip.index, pip.extra_index and the proxy variables in `env`."
    return "If the host is offline, set pip.index or pip.wheels in the inventory."
