# SmolLM2 with real vLLM on this machine's CPU: prefill, decode, and KV moved by NIXL.
# It needs a CPU build of vLLM, nixl and vllm-ascend's proxy script. `make demo-real` installs them and runs it.
name: cpu-pd
hardware: cpu
hosts:
  local: {address: 127.0.0.1, roles: [prefill, decode, proxy]}
# python: ~/vllm-cpu/bin/python  # its folder goes first on PATH

model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, name: smol}
kv: {connector: NixlConnector}

env:
  VLLM_CPU_KVCACHE_SPACE: 1  # GiB; the default is half of the memory
  VLLM_CPU_OMP_THREADS_BIND: nobind
  OMP_NUM_THREADS: 1
  TORCHDYNAMO_DISABLE: 1  # or the first sampled token waits for a C++ compiler
  UCX_TLS: tcp
  UCX_NET_DEVICES: $FLEET_NIC
  VLLM_NO_USAGE_STATS: 1

args:
  dtype: float32
  max-model-len: 1024
  enforce-eager: true
  enable-prefix-caching: false

roles:
  prefill: {port: 8100}
  decode: {port: 8200}
  proxy:
    port: 8000
    # env: {FLEET_PROXY_DIR: $HOME/vllm-ascend}  # where the script is, if vllm-ascend is not installed
