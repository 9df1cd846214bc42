"""Stand-ins for the programs that need an NPU. They are copied onto hosts: Python 3.7, standard library only."""

# The line that every stand-in logs last, whatever the real program would say.
READY = "simulated: ready"

# Each stand-in's module and function, by the name of the program, module or script that starts the real one.
PROGRAMS = {
    "vllm": "vllm.main",
    "sglang": "sglang.main",
    "vllm-router": "routers.vllm_router",
    "sgl-router": "routers.sgl_router",
    "mooncake_master": "services.mooncake_master",
    "mmc_meta_service": "services.meta_service",
    "npu-smi": "npu_smi.main",
    "fleet-stub": "services.stub",
}
MODULES = {
    "vllm.entrypoints.cli.main": "vllm.main",
    "vllm.entrypoints.openai.api_server": "vllm.serve",
    "sglang.launch_server": "sglang.serve",
    "sglang_router.launch_router": "routers.sglang_router",
    "sglang.srt.mem_cache.storage.npu_memcache.start_meta_service": "services.meta_service",
}
SCRIPTS = {
    "disaggregated_prefill_v1/load_balance_proxy_server_example.py": "proxies.standard",
    "disaggregated_prefill_v1/load_balance_proxy_layerwise_server_example.py": "proxies.layerwise",
    "disaggregated_encoder/disagg_epd_proxy.py": "proxies.epd",
    "epd_disaggregated/epd_load_balance_proxy_layerwise_server_example.py": "proxies.layerwise",
}
