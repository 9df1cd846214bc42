# Qwen2-1.5B on one VastAI VA16, in the vendor's container.
# Put in your own address and model folder, or try it as it is with --sim.
name: qwen-va16
hardware: vastai-va16
ssh:
  user: root
hosts:
  va16-0: {address: 198.51.100.16, roles: [serve]}

image: git.modelhub.org.cn:9443/enginex/xc-llm-va16:26.03
container:
  devices: [/dev/vacc0]
  mounts: ["/tmp/va16_model_cache:/models"]
  ports: ["8000:8000"]
entrypoint: [python, -m, vllm.entrypoints.openai.api_server]

model:
  path: /models/leaderboard/modelHubXC/Qwen/Qwen2-1.5B-Instruct  # as the container sees it
  name: Qwen2-1.5B-Instruct

env:  # the image's defaults, here to be changed
  VLLM_USE_V1: 1
  VLLM_VACC_KVCACHE_SPACE: 16  # GB
  BLOCK_GROUP_SIZE: 8192
  LLM_MAX_PREFILL_SEQ_LEN: 57344
  CUT_PREFILL_SEQ_LEN: -1
  USE_FLASH_ATTENTION: 1
  USE_FUSED_QWEN_ATTENTION: 1
  USE_FUSED_BERT_ATTENTION: 1
  USE_DECODER_LAYER_FUSE_MODE: 1
  FUSE_ALL_DECODER_LAYERS: 1

roles:
  serve: {port: 8000, devices: [0]}
