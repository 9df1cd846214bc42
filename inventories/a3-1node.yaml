# Kimi-K2.5 W4A8 on one Atlas 800I A3.
# Put in your own address and model path, or try it as it is with --sim.
name: kimi
hardware: ascend-a3
ssh:
  user: root
hosts:
  a3-0: {address: 198.51.100.78, roles: [serve]}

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

model:
  path: /weights/Kimi-K2.5-W4A8
  name: kimi
  # source: modelscope:Eco-Tech/Kimi-K2.5-W4A8  # downloads what the path lacks

env:
  OMP_PROC_BIND: false
  OMP_NUM_THREADS: 1
  PYTORCH_NPU_ALLOC_CONF: expandable_segments:True
  TASK_QUEUE_ENABLE: 1
  LD_PRELOAD: /usr/lib/aarch64-linux-gnu/libjemalloc.so.2:$LD_PRELOAD
  VLLM_USE_V1: 1
  VLLM_TORCH_PROFILER_WITH_STACK: 0
  VLLM_ASCEND_BALANCE_SCHEDULING: 1
  VLLM_ASCEND_ENABLE_FUSED_MC2: 1
  HCCL_BUFFSIZE: 1536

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
  max-num-seqs: 256
  max-model-len: 32768
  max-num-batched-tokens: 12288
  compilation-config:
    cudagraph_mode: FULL_DECODE_ONLY
    cudagraph_capture_sizes: [256, 192, 160, 128, 96, 64, 32, 16, 8, 4, 2, 1]

roles:
  serve: {port: 8008, tp: 8, dp: 2}
