"""Huawei Ascend hosts."""

from fleet.plan.hardware.base import Hardware

_CANN = (
    "/usr/local/Ascend/ascend-toolkit/set_env.sh|/usr/local/Ascend/cann/set_env.sh",
    "/usr/local/Ascend/cann/share/info/ascendnpu-ir/bin/set_env.sh"
    "|/usr/local/Ascend/ascend-toolkit/latest/share/info/ascendnpu-ir/bin/set_env.sh",
    "/usr/local/Ascend/nnal/atb/set_env.sh",
)
# ldconfig ignores Mooncake's transport library, and the images name its folder only in ~/.bashrc.
_MOONCAKE_LIBRARIES = ("/usr/local/lib", "/usr/local/lib64")
_POOL_PROTOCOLS = {"ascend-a2": "device_rdma", "ascend-a3": "device_sdma"}

MODELS = [
    Hardware(
        name,
        vendor="ascend",
        chips=chips,
        visible=("ASCEND_RT_VISIBLE_DEVICES",),
        scripts=_CANN,
        library_folders=_MOONCAKE_LIBRARIES,
        pool_protocol=_POOL_PROTOCOLS.get(name, ""),
        address_variables=("HCCL_IF_IP",),
        hccl_variables=("HCCL_SOCKET_IFNAME",),
        gloo_variables=("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"),
    )
    for name, chips in {"ascend-a2": 8, "ascend-a3": 16, "ascend-a5": 8, "ascend-310p": None}.items()
]
