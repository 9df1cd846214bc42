# Kimi-K2.5 W4A8 on two Atlas 800I A3: prefill on one, decode on the other.
# Put in your own addresses and model path, or try it as it is with --sim.
name: kimi-pd
hardware: ascend-a3
ssh:
  user: root
hosts:
  a3-0: {address: 198.51.100.78, roles: [prefill, proxy]}
  a3-1: {address: 198.51.100.79, roles: [decode]}

image: quay.io/ascend/vllm-ascend:v0.14.0rc1-a3  # without -a3 it is the A2 build
install:
  vllm: {git: https://github.com/LoganJane/vllm.git, ref: main}
  vllm-ascend: {git: https://github.com/LoganJane/vllm-ascend.git, ref: main}
tuning:
  governor: performance
  sysctl:
    vm.swappiness: 0
    kernel.numa_balancing: 0
    kernel.sched_migration_cost_ns: 50000

model: {path: /weights/Kimi-K2.5-W4A8, name: kimi}
kv: {connector: MooncakeConnectorV1}

env:
  OMP_PROC_BIND: false
  OMP_NUM_THREADS: 10
  PYTORCH_NPU_ALLOC_CONF: expandable_segments:True
  TASK_QUEUE_ENABLE: 1
  ASCEND_BUFFER_POOL: 4:8
  LD_PRELOAD: /usr/lib/aarch64-linux-gnu/libjemalloc.so.2:$LD_PRELOAD
  LD_LIBRARY_PATH: /usr/local/Ascend/ascend-toolkit/latest/python/site-packages/mooncake:$LD_LIBRARY_PATH
  VLLM_USE_V1: 1
  VLLM_WORKER_MULTIPROC_METHOD: fork
  VLLM_RPC_TIMEOUT: 3600000
  VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: 3600000
  VLLM_TORCH_PROFILER_WITH_STACK: 0
  VLLM_ASCEND_ENABLE_FUSED_MC2: 1
  VLLM_ASCEND_ENABLE_MLAPO: 1

args:
  quantization: ascend
  trust-remote-code: true
  tool-call-parser: kimi_k2
  reasoning-parser: kimi_k2
  enable-expert-parallel: true
  enable-prefix-caching: false
  async-scheduling: true
  gpu-memory-utilization: 0.9
  seed: 42
  allowed-local-media-path: /  # any client can then name any media file on the host
  mm-processor-cache-type: shm
  mm-encoder-tp-mode: data
  additional-config:
    ascend_scheduler_config: {enabled: false}
    torchair_graph_config: {enabled: false}

roles:
  prefill:
    port: 1025
    tp: 8
    dp: 2
    env: {HCCL_BUFFSIZE: 800}
    args:
      max-num-seqs: 8
      max-model-len: 16384
      max-num-batched-tokens: 8192

  decode:
    port: 1026
    tp: 4
    dp: 4
    env: {HCCL_BUFFSIZE: 1024}
    args:
      max-num-seqs: 32
      max-model-len: 32768
      max-num-batched-tokens: 128
      compilation-config:
        cudagraph_mode: FULL_DECODE_ONLY
        cudagraph_capture_sizes: [1, 2, 4, 8, 16, 32, 64, 96, 128]

  proxy:
    port: 8008
