"""A model folder, as remote/inspect_model.py describes it, against the way it is to be served."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fleet.checks.finding import Finding, found
from fleet.checks.launch import Launch, as_map, number
from fleet.checks.versions import DEVELOPMENT, Build, Version, dotted, released
from fleet.text import size

Folder = Mapping[str, Any]

_DESCRIPTION = "quant_model_description.json"
_NEVER = ("awq", "gptq", "bitsandbytes")
_NEWEST_READ: Version = (0, 27, 99)  # no vllm-ascend up to here loads those
_SINCE: dict[str, Version] = {"compressed-tensors": (0, 12, 0), "fp8": (0, 21, 0)}
_LENGTHS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "model_max_length")
_EXPERTS = ("num_experts", "n_routed_experts", "num_local_experts", "moe_num_experts")


def check_model(launch: Launch, path: str, folder: Folder, plugin: Build, chip_mb: int) -> Iterator[Finding]:
    """`chip_mb` is the memory of one chip, or 0 where it is not known."""
    yield from check_files(launch, path, folder)
    top = as_map(folder.get("config"))
    if not top:
        return
    config = {**top, **as_map(top.get("text_config") or top.get("llm_config"))}
    if launch.vllm_ascend:
        yield from _quantization(launch, path, config, _DESCRIPTION in folder["names"], plugin)
    yield from _heads(launch, config)
    yield from _features(launch, config, folder)
    if chip_mb and launch.process.kind != "encode":
        yield from _memory(launch, config, folder["bytes"], chip_mb * 2**20)


def check_files(launch: Launch, path: str, folder: Folder) -> Iterator[Finding]:
    if "unreadable" in folder:  # a single file, or a folder that only the engine's user may read
        if not path.endswith(".gguf"):
            yield found("probe-failed", f"{path} was not checked", folder["unreadable"], "Check it by hand.")
        return
    loader = launch.flags.get("load-format", "auto")
    usual = loader in ("auto", "safetensors")
    if not {"config.json", "params.json"} & set(folder["names"]) and "hf-config-path" not in launch.flags:
        holds = f"it holds {', '.join(folder['names'][:6]) or 'nothing else'}"
        fix = "Point model.path at the folder that holds config.json."
        yield found("model-missing", f"{path} has no config.json", holds, fix, certain=True)
    elif not folder["has_weights"] and not folder["missing"] and usual:
        yield found("model-shards", f"{path} holds no weights", "no *.safetensors or *.bin", "Copy them there.")
    if folder["missing"] and loader != "dummy":
        message = f"{path} lacks {len(folder['missing'])} of its {folder['shards']} shards"
        fix = "Finish the copy: with shards missing an engine fails, or starts and answers nonsense."
        yield found("model-shards", message, ", ".join(folder["missing"][:4]), fix, certain=usual)
    if folder["damaged"] and loader != "dummy":
        lines = "\n".join(f"{name}: {problem}" for name, problem in list(folder["damaged"].items())[:4])
        message = f"{path} has files that are cut short or damaged ({len(folder['damaged'])})"
        yield found("model-shards", message, lines, "Copy them again.", certain=usual)


def check_method(method: str, plugin: Build, evidence: str) -> Iterator[Finding]:
    release = released(plugin)
    if method.startswith(_NEVER):
        if plugin == DEVELOPMENT or (release and release > _NEWEST_READ):
            message = f"these weights are {method.upper()}, which no vllm-ascend that fleet knows can load"
            fix = "Unless your build has added that, use ModelSlim or unquantized weights."
            yield found("quantization", message, evidence, fix)
        else:
            message = f"these weights are {method.upper()}, which vllm-ascend cannot load"
            fix = "Use ModelSlim or unquantized weights; no flag or added key makes these load."
            yield found("quantization", message, evidence, fix, certain=True)
    elif release and release < _SINCE.get(method, release):
        message = f"vllm-ascend loads {method} weights from {dotted(_SINCE[method])}, and this is {dotted(release)}"
        yield found("quantization", message, evidence, "Use a newer release, or ModelSlim weights.", certain=True)


def _quantization(launch: Launch, path: str, config: Folder, described: bool, plugin: Build) -> Iterator[Finding]:
    release = released(plugin)
    flag = launch.flags.get("quantization")
    method = str(as_map(config.get("quantization_config")).get("quant_method") or "").lower()
    stated = f"{path}/config.json: quant_method is {method}"
    if method and described and method != "ascend":
        message = "config.json has a quantization_config, which is read instead of the ModelSlim description"
        yield found("quantization", message, stated, "Remove quantization_config from config.json.")
    elif unsupported := list(check_method(method, plugin, stated)):
        yield from unsupported
    elif method and flag and flag != method:
        message = f"{launch.role} asks for --quantization {flag}, but the weights are {method}"
        yield found("quantization", message, stated, "Remove `quantization` from `args`.", certain=flag == "ascend")
    elif flag == "ascend" and not described:
        message = f"{launch.role} asks for --quantization ascend, but these are not ModelSlim weights"
        fix = "Remove `quantization` from `args`, or use ModelSlim weights."
        certain = not config.get("quantization_config")  # early ModelSlim kept its table there
        yield found("quantization", message, f"{path} has no {_DESCRIPTION}", fix, certain=certain)
    elif described and not flag and (not release or release < (0, 17)):
        message = "these are ModelSlim weights, which not every release detects by itself"
        yield found("quantization", message, f"{path}/{_DESCRIPTION}", "Add `quantization: ascend` to `args`.")


def _heads(launch: Launch, config: Folder) -> Iterator[Finding]:
    tp = max(launch.tp // launch.dp, 1) if "enable-dp-attention" in launch.flags else launch.tp
    vision = as_map(config.get("vision_config"))
    heads, kv_heads = int(number(config.get("num_attention_heads"))), int(number(config.get("num_key_value_heads")))
    vision_heads = int(number(vision.get("num_heads") or vision.get("num_attention_heads")))
    latent, as_written = bool(config.get("kv_lora_rank")), not _overridden(launch)
    fits = ", ".join(str(n) for n in range(1, min(heads, 64) + 1) if heads % n == 0 and _splits(kv_heads, n))

    def wrong(what: str, evidence: str, fix: str, certain: bool) -> Finding:
        return found("model-heads", f"tp {tp} of {launch.role} does not fit {what}", evidence, fix, certain=certain)

    if heads % tp:
        yield wrong("the attention heads", f"num_attention_heads: {heads}", f"Use one of: {fits}.", as_written)
    elif not latent and not _splits(kv_heads, tp):
        yield wrong("the KV heads", f"num_key_value_heads: {kv_heads}", f"Use one of: {fits}.", as_written)
    elif vision_heads % tp and launch.flags.get("mm-encoder-tp-mode") != "data":
        fix = "Choose a tp that divides them, or run the encoder data-parallel."
        yield wrong("the vision encoder's heads", f"vision_config has {vision_heads}", fix, False)
    sides = as_map(launch.mooncake.get("kv_connector_extra_config"))
    prefill, decode = (int(number(as_map(sides.get(side)).get("tp_size"))) for side in ("prefill", "decode"))
    if kv_heads and not latent and 0 < decode < prefill and prefill % decode:
        message = "without MLA, prefill's tp must be a multiple of decode's"
        yield found("kv-sizes", message, f"{prefill} and {decode}", "Change one of them.", certain=True)


def _splits(kv_heads: int, tp: int) -> bool:
    return kv_heads % tp == 0 or tp % kv_heads == 0


def _overridden(launch: Launch) -> bool:
    return any(flag.startswith(("hf-overrides", "json-model-override", "rope-scaling")) for flag in launch.flags)


def _has_experts(config: Folder) -> bool:
    return any(config.get(key) for key in _EXPERTS)


def _features(launch: Launch, config: Folder, folder: Folder) -> Iterator[Finding]:
    parallel = launch.vllm and "enable-expert-parallel" in launch.flags
    if parallel and "num_attention_heads" in config and not _has_experts(config):
        message = f"{launch.role} has expert parallel on, but the model has no experts"
        evidence = f"config.json has none of {', '.join(_EXPERTS)}"
        dense = not any(word in str(config).lower() for word in ("expert", "moe"))
        yield found("model-experts", message, evidence, "Remove enable-expert-parallel.", certain=dense)
    wanted, limit = launch.count("max-model-len"), max(number(config.get(key)) for key in _LENGTHS)
    rope = as_map(config.get("rope_scaling") or config.get("rope_parameters"))
    limit = max(limit, number(rope.get("original_max_position_embeddings"), limit) * number(rope.get("factor"), 1))
    allowed = _overridden(launch) or any("ALLOW_" in name and "LONG" in name for name in launch.process.env)
    if 0 < limit < wanted and not allowed:
        message = f"{launch.role} asks for a context of {wanted} tokens, more than the model has"
        yield found("context-length", message, f"config.json allows {limit:.0f}", "Lower it, or add RoPE scaling.")
    speculation, layers = launch.json("speculative-config"), number(config.get("num_hidden_layers"))
    own_draft = "mtp" in str(speculation.get("method")) and not speculation.get("model")
    if own_draft and 0 <= folder["last_layer"] < layers and not folder["has_mtp"]:
        message = f"{launch.role} has MTP on, but the weights have no MTP layer"
        evidence = f"the tensors end at layer {folder['last_layer']}, and the model proper has {layers:.0f} layers"
        yield found("model-mtp", message, evidence, "Use a complete checkpoint, or remove speculative-config.")


def _memory(launch: Launch, config: Folder, weights: float, chip: float) -> Iterator[Finding]:
    """Bounds that err low: activations, and whatever each rank holds a copy of, are left out."""
    chips = launch.tp * launch.pp * (launch.dp * launch.pcp if launch.vllm and _has_experts(config) else 1)
    if "float32" in (config.get("torch_dtype"), config.get("dtype")):
        weights /= 2  # engines load those in 16 bits
    share, budget = weights / chips, chip * launch.memory_share
    evidence = (
        f"{size(weights)} over {chips} chips is {size(share)} each; {launch.memory_share:.0%} of one is {size(budget)}"
    )
    if share > budget:
        shrinks = (
            any("offload" in flag for flag in launch.flags) or launch.flags.get("quantization", "ascend") != "ascend"
        )
        certain = share > max(chip, budget * 1.1) and not shrinks and not _overridden(launch)
        message = f"the weights do not fit the chips of {launch.role}"
        yield found("model-memory", message, evidence, "Use more chips or smaller weights.", certain=certain)
        return
    length = launch.count("max-model-len") or number(config.get("max_position_embeddings"))
    cache = length * _cache_per_token(launch, config)
    if launch.vllm and share + cache > budget:
        message = f"the weights leave {launch.role} too little memory for one request of {length:.0f} tokens"
        fix = "Lower max-model-len, raise gpu-memory-utilization, or use more chips."
        yield found("model-memory", message, f"{evidence}; the request needs {size(cache)}", fix)


def _cache_per_token(launch: Launch, config: Folder) -> float:
    """Bytes of KV cache on one chip; 0 for models whose layers do not all keep every token."""
    partial = set(map(str, config.get("layer_types") or ())) - {"full_attention"} or config.get("sliding_window")
    if partial or any(word in key for key in config for word in ("linear", "mamba", "compress", "hybrid")):
        return 0
    heads = number(config.get("num_attention_heads")) or 1
    width = number(config.get("head_dim")) or number(config.get("hidden_size")) / heads
    values = 2 * width * max(number(config.get("num_key_value_heads"), heads) / launch.tp, 1)
    if config.get("kv_lora_rank"):
        values = number(config["kv_lora_rank"]) + number(config.get("qk_rope_head_dim"))
    shards = launch.pp * launch.pcp * max(launch.count("decode-context-parallel-size"), 1)
    each = 1 if "8" in launch.flags.get("kv-cache-dtype", "") else 2
    return each * values * number(config.get("num_hidden_layers")) / shards
