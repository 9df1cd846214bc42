# DeepSeek-V3.1 on four A3 hosts: two prefill instances, and one decode instance in external DP.
# Put in your own addresses and model path, or try it as it is with --sim.
name: deepseek-2p1d
hardware: ascend-a3
ssh:
  user: root
hosts:
  p0: {address: 198.51.100.11, roles: [prefill, proxy]}
  p1: {address: 198.51.100.12, roles: [prefill]}
  d0: {address: 198.51.100.21, roles: [decode]}
  d1: {address: 198.51.100.22, roles: [decode]}

image: quay.io/ascend/vllm-ascend:v0.18.0-a3
model: {path: /weights/DeepSeek-V3.1-W8A8, name: deepseek}
kv: {connector: MooncakeConnectorV1}  # MooncakeLayerwiseConnector changes the proxy too

env:
  OMP_PROC_BIND: false
  OMP_NUM_THREADS: 10
  PYTORCH_NPU_ALLOC_CONF: expandable_segments:True
  HCCL_BUFFSIZE: 1024
  VLLM_ENGINE_READY_TIMEOUT_S: 3600

args:
  quantization: ascend
  trust-remote-code: true
  enable-expert-parallel: true
  enable-prefix-caching: false
  gpu-memory-utilization: 0.9
  max-model-len: 32768

roles:
  prefill:  # 16 chips, so each host is an instance
    tp: 8
    dp: 2
    args:
      enforce-eager: true
      max-num-seqs: 8
      max-num-batched-tokens: 16384

  decode:  # 32 chips, so both hosts are one instance, with a server for each DP rank
    tp: 4
    dp: 8
    dp_mode: external
    args:
      max-num-seqs: 32
      max-num-batched-tokens: 256
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}

  proxy:
    port: 8008
