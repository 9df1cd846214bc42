"""workers.py RELEASE < workers. Builds upstream's connector for each worker, and prints its port or its refusal."""

import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

from stubs import Mocks, load

CONNECTORS = {
    "MooncakeConnectorV1": ("mooncake_connector", "MooncakeConnectorWorker"),
    "MooncakeHybridConnector": ("mooncake_hybrid_connector", "MooncakeConnectorWorker"),
    "MooncakeLayerwiseConnector": ("mooncake_layerwise_connector", "MooncakeLayerwiseConnectorWorker"),
}


def config_of(worker):
    config, kv = MagicMock(), worker["kv"]
    extra = kv.get("kv_connector_extra_config", {})
    config.kv_transfer_config = SimpleNamespace(
        kv_port=int(kv["kv_port"]),
        kv_role=kv["kv_role"],
        is_kv_producer=kv["kv_role"] == "kv_producer",
        is_kv_consumer=kv["kv_role"] == "kv_consumer",
        kv_connector_extra_config=extra,
        get_from_extra_config=extra.get,
    )
    config.parallel_config.configure_mock(
        tensor_parallel_size=worker["tp"],
        data_parallel_size=worker["dp"],
        pipeline_parallel_size=worker["pp"],
        prefill_context_parallel_size=1,
        decode_context_parallel_size=1,
        data_parallel_rank=worker["dp_rank"],
        data_parallel_index=worker["dp_rank"],
    )
    config.model_config.get_num_layers.return_value = 2
    return config


def port_of(module, worker, name):
    def group(rank, size):
        return lambda: SimpleNamespace(rank_in_group=rank, world_size=size)

    module.get_tensor_model_parallel_rank = lambda: worker["tp_rank"]
    module.get_pp_group = group(worker["pp_rank"], worker["pp"])
    module.get_pcp_group = module.get_dcp_group = group(0, 1)
    module.get_decode_context_model_parallel_world_size = lambda: 1
    module.get_ascend_config = lambda: MagicMock(pd_head_ratio=1, pd_tp_ratio=1)
    constructor = getattr(module, name)
    given = {"vllm_config": config_of(worker), "engine_id": "0", "kv_cache_config": MagicMock(kv_cache_groups=[])}
    code = constructor.__init__.__code__
    return constructor(*(given[argument] for argument in code.co_varnames[1 : code.co_argcount])).handshake_port


if __name__ == "__main__":
    release = sys.argv[1]
    sys.meta_path.insert(
        0, Mocks("torch", "torch_npu", "mooncake", "vllm", "vllm_ascend", "transformers", "safetensors")
    )
    utils, modules, results = load(release, "utils.py"), {}, []
    for worker in json.load(sys.stdin):
        file, name = CONNECTORS[worker["kv"]["kv_connector"]]
        if file not in modules:
            modules[file] = load(release, f"distributed/kv_transfer/kv_p2p/{file}.py")
        try:
            utils.check_kv_extra_config(config_of(worker))
            results.append(port_of(modules[file], worker, name))
        except (AssertionError, ValueError) as refusal:
            results.append(f"{type(refusal).__name__}: {refusal}")
    print("\n" + json.dumps(results))
