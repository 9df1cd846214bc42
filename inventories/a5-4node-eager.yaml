# Kimi K3 with SGLang over four A5 hosts, without graphs, for debugging.
# Put in your own addresses, NICs and model paths, or try it as it is with --sim.
name: kimi-k3-eager
hardware: ascend-a5
ssh:
  user: root
hosts:  # in rank order
  a5-0: {address: 198.51.100.103, roles: [serve, meta]}
  a5-1: {address: 198.51.100.111, roles: [serve]}
  a5-2: {address: 198.51.100.107, roles: [serve]}
  a5-3: {address: 198.51.100.139, roles: [serve]}
nic: {hccl: enp35s0f2, gloo: data0.173}

# There is no image, so this runs the SGLang that the hosts have installed.
tuning:
  governor: performance
  sysctl:
    vm.swappiness: 10
    kernel.numa_balancing: 0
    kernel.sched_migration_cost_ns: 50000

engine: sglang
entrypoint: [python, -m, sglang.launch_server]
model:
  path: &weights /mnt/share/recipes/kimi/kimi_k3_27
  draft: /mnt/share/recipes/kimi/RadixArk-Kimi-K3-DSpark

env:
  ASCEND_LAUNCH_BLOCKING: 1
  ASCEND_USE_FIA: 1
  PYTORCH_NPU_ALLOC_CONF: expandable_segments:True
  STREAMS_PER_DEVICE: 32
  HCCL_OP_EXPANSION_MODE: AIV
  DEEPEP_HCCL_BUFFSIZE: 1200
  DEEP_NORMAL_MODE_USE_INT8_QUANT: 0
  SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK: 64
  SGLANG_SET_CPU_AFFINITY: 1
  SGLANG_K3_SHARED_EXPERTS_ATTN_TP: 1
  SGLANG_W4A8_MXFP4_MOE: 1
  SGLANG_NPU_USE_FIAS_V2_BSND: 1
  SGLANG_NPU_USE_TRITON_PREFIX_KV_CACHE_STORE: 1
  SGLANG_ENABLE_OVERLAP_PLAN_STREAM: 1
  SGLANG_ENABLE_SPEC_V2: 1
  SGLANG_RAGGED_VERIFY_MODE: static
  SGLANG_DSPARK_EMBED_IN_GRAPH: 0
  SGLANG_DSPARK_FOLDED_PROPOSAL: 0
  SGLANG_DSPARK_FOLDED_SAMPLING: 0
  SGLANG_DSPARK_STACKED_CTX_KV: 0
  SGLANG_PROFILE_WITH_STACK: False
  SGLANG_TORCH_PROFILER_DIR: ./sglang_profile/

args:
  device: npu
  attention-backend: ascend
  dtype: bfloat16
  trust-remote-code: true
  tokenizer-path: *weights
  model-loader-extra-config: {enable_multithread_load: true}
  watchdog-timeout: 9000

  mem-fraction-static: 0.9
  max-total-tokens: 200000
  max-running-requests: 32
  chunked-prefill-size: 2048
  mamba-ssm-dtype: bfloat16
  max-mamba-cache-size: 160
  disable-cuda-graph: true

  enable-dp-attention: true  # this and the next do nothing while dp is 1
  enable-dp-lm-head: true
  enable-shared-experts-attn-tp: true
  enable-dense-mlp-attn-tp: true
  moe-a2a-backend: deepep
  deepep-mode: auto

  speculative-algorithm: DSPARK
  speculative-draft-model-quantization: unquant
  speculative-draft-attention-backend: ascend
  speculative-dspark-block-size: 7
  speculative-eagle-topk: 1
  linear-attn-verify-backend: triton

  enable-hierarchical-cache: true
  enable-cache-report: true
  hicache-io-backend: kernel_ascend
  hicache-ratio: 4
  hicache-write-policy: write_through
  hicache-storage-backend: npu_memcache
  hicache-storage-backend-extra-config:
    meta_service_url: &meta "tcp://{{ roles.meta.address }}:{{ roles.meta.port }}"
    config_store_url: &store "tcp://{{ roles.meta.address }}:6007"
    world_size: 32
    protocol: device_urma
    dram_size: 20GB
    log_level: info

roles:
  meta:  # the hierarchical cache needs this service before SGLang starts
    port: 5007
    command:
      - python
      - -m
      - sglang.srt.mem_cache.storage.npu_memcache.start_meta_service
      - --config_path
      - "{{ files.meta.json }}"
    files:
      meta.json: {meta_service_url: *meta, config_store_url: *store}

  serve:
    port: 30000
    tp: 32
    dp: 1
    after: [meta]
