# A vision model split three ways on two A3 hosts: encode, prefill and decode.
# Put in your own addresses and paths, or try it as it is with --sim.
name: qwen-vl-epd
hardware: ascend-a3
ssh:
  user: root
hosts:
  a3-0: {address: 198.51.100.78, roles: [encode, prefill, proxy]}
  a3-1: {address: 198.51.100.79, roles: [decode]}

image: quay.io/ascend/vllm-ascend:v0.18.0-a3
model: {path: /mnt/weight/Qwen3-VL-30B-A3B-Instruct, name: qwen3-vl}
kv:
  connector: MooncakeConnectorV1
  options: {kv_buffer_device: npu, kv_parallel_size: 1}

args:
  max-model-len: 32768
  enable-prefix-caching: false
  ec-transfer-config:  # encode writes here and prefill reads, so both must see this folder
    ec_connector_extra_config: {shared_storage_path: /mnt/share/patch/ec_cache}

roles:
  encode:
    tp: 1
    args:
      mm-encoder-only: true
      enforce-eager: true
      gpu-memory-utilization: 0.01  # it holds no KV cache

  prefill:
    tp: 4
    args: {gpu-memory-utilization: 0.9}

  decode:
    tp: 4
    args: {gpu-memory-utilization: 0.9}

  proxy:
    port: 8008
