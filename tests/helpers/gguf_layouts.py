"""How llama.cpp's converter describes each family: its settings, and its tensors' names and order.

`config` is a text model's, and tensors have the names that they have in a loaded model.
"""

import functools
import re

import gguf
import numpy as np
import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

ARCHITECTURES = {
    "llama": "llama",
    "mistral": "llama",
    "mixtral": "llama",
    "granite": "granite",
    "granitemoe": "granitemoe",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "deepseek_v3": "deepseek2",
    "deepseek_v32": "deepseek32",
    "glm_moe_dsa": "glm-dsa",
    "gpt_oss": "gpt-oss",
    "gpt2": "gpt2",
}

# The settings that are only renamed, for the configs that have them.
KEYS = {
    "vocab_size": "vocab_size",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "layer_norm_epsilon": "attention.layer_norm_epsilon",
    "final_logit_softcapping": "final_logit_softcapping",
    "embedding_multiplier": "embedding_scale",
    "attention_multiplier": "attention.scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "num_experts": "expert_count",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "top_k_experts": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "n_shared_experts": "expert_shared_count",
    "n_group": "expert_group_count",
    "topk_group": "expert_group_used_count",
    "routed_scaling_factor": "expert_weights_scale",
    "first_k_dense_replace": "leading_dense_block_count",
    "q_lora_rank": "attention.q_lora_rank",
    "kv_lora_rank": "attention.kv_lora_rank",
    "qk_head_dim": "attention.key_length_mla",
    "v_head_dim": "attention.value_length_mla",
    "index_n_heads": "attention.indexer.head_count",
    "index_head_dim": "attention.indexer.key_length",
    "index_topk": "attention.indexer.top_k",
    "linear_conv_kernel_dim": "ssm.conv_kernel",
    "linear_key_head_dim": "ssm.state_size",
    "linear_num_key_heads": "ssm.group_count",
    "linear_num_value_heads": "ssm.time_step_rank",
    "hidden_size_per_layer_input": "embedding_length_per_layer_input",
    "num_kv_shared_layers": "attention.shared_kv_layers",
}

# From a loaded model's names to those that the gguf package's map knows.
RENAMES = {
    r"block_sparse_moe\.router\.weight": "mlp.gate.weight",
    r"block_sparse_moe": "mlp",
    r"_proj_bias$": "_proj.bias",
    r"correction_bias$": "correction.bias",
    r"dt_bias$": "dt_proj.bias",
    r"router\.scale$": "router.proj.scale",
    r"router\.per_expert_scale$": "experts.down_proj.scale",
    r"(_proj|sinks|layer_scalar)$": r"\1.weight",
}


def settings(config):
    """The metadata, without the architecture's prefix."""
    architecture = ARCHITECTURES[config.model_type]
    keys = {key: v for name, key in KEYS.items() if (v := getattr(config, name, None)) is not None}
    if architecture == "gpt2":
        return keys | {"feed_forward_length": config.n_inner or 4 * config.n_embd}
    if architecture == "gemma4":
        return keys | _gemma4_settings(config)
    size = config.head_dim
    keys |= _heads(config.num_key_value_heads, size) | _rope_settings(_full_rope(config))
    if architecture == "gemma3":
        keys["attention.sliding_window"] = config.sliding_window
    if architecture == "gpt-oss":
        keys["attention.sliding_window"] = config.sliding_window
        keys["expert_feed_forward_length"] = config.intermediate_size
    if architecture.startswith("qwen35"):
        rope = config.rope_parameters
        keys["rope.dimension_count"] = int(size * rope["partial_rotary_factor"])
        keys["rope.dimension_sections"] = [*rope["mrope_section"], 0]
        keys["ssm.inner_size"] = config.linear_num_value_heads * config.linear_value_head_dim
        keys["full_attention_interval"] = config.layer_types.index("full_attention") + 1
    if hasattr(config, "kv_lora_rank"):
        keys["attention.head_count_kv"] = 1
        keys["attention.key_length"] = config.kv_lora_rank + config.qk_rope_head_dim
        keys["attention.value_length"] = config.kv_lora_rank
        keys["expert_weights_norm"] = config.norm_topk_prob
        keys["expert_gating_func"] = int(gguf.ExpertGatingFuncType.SIGMOID)
    if "shared" in getattr(config, "indexer_types", ()):
        keys["attention.indexer.types"] = [kind == "full" for kind in config.indexer_types]
    return keys


def rope_divisors(config):
    """The tensor rope_freqs, for the kinds of rope that have no keys, or None."""
    rope = _full_rope(config)
    if rope.get("rope_type") == "llama3":
        scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](config)
        plain = rope["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        return (plain / scaled).numpy()
    if rope.get("rope_type") == "proportional":
        pairs = config.per_layer_config[config.num_hidden_layers - 1].head_dim // 2
        return np.float32(
            np.where(np.arange(pairs) < pairs * rope["partial_rotary_factor"], 1, 1e30)
        )
    return None


def converted(config, name, values):
    """A vector's values in GGUF. Matrices keep theirs."""
    if name.endswith("A_log"):
        return -np.exp(values)
    zero_centred = ARCHITECTURES[config.model_type] in ("gemma3", "qwen35", "qwen35moe")
    if zero_centred and name.endswith("norm.weight") and "linear_attn" not in name:
        return values + 1
    return values


def arranged(config, name, values):
    """The GGUF tensors that hold a tensor's elements, by name. They are only moved."""
    architecture = ARCHITECTURES[config.model_type]
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    parts = {name: values}
    if architecture in ("llama", "granite", "granitemoe") and re.search(r"\.[qk]_proj", name):
        parts[name] = _swapped(values, 2, config.head_dim // 2)  # Rope's pairs become neighbours.
    elif re.search(r"\.c_\w+\.weight", name):
        parts[name] = values.T
    elif "linear_attn" in name:
        parts[name] = _tiled_value_heads(config, name, values)
    elif "shared_expert_gate" in name:
        parts[name] = values[0]
    elif "kv_b_proj" in name:
        heads = values.reshape(config.num_attention_heads, -1, config.kv_lora_rank)
        keys, rest = np.split(heads, [config.qk_nope_head_dim], 1)
        parts = {name.replace("kv_b", "k_b"): keys.mT, name.replace("kv_b", "v_b"): rest}
    elif ".experts." in name and architecture != "gemma4":
        if architecture == "gpt-oss" and values.ndim == 3:
            parts[name] = values = values.mT
        if "gate_up" in name:
            interleaved = values[:, ::2], values[:, 1::2]
            gate, up = interleaved if architecture == "gpt-oss" else np.split(values, 2, 1)
            parts = {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}
    names = _name_map(architecture, config.num_hidden_layers)
    suffixes = ".weight", ".bias", ".scale"
    return {names.get_name(name, suffixes): part for name, part in parts.items()}


@functools.cache
def _name_map(architecture, layers):
    known = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
    return gguf.get_tensor_name_map(known.get(architecture, gguf.MODEL_ARCH.GLM_DSA), layers)


def _swapped(values, outer, inner):
    """Transposes each run of outer x inner rows."""
    return values.reshape(-1, outer, inner, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _tiled_value_heads(config, name, values):
    """The value heads of a key head are neighbours in transformers, and take turns in GGUF."""
    keys, heads = config.linear_num_key_heads, config.linear_num_value_heads

    def tiled(rows):
        return _swapped(rows.reshape(heads, -1), keys, heads // keys).reshape(rows.shape)

    if "in_proj_qkv" in name or "conv1d" in name:
        qk, v = np.split(values.squeeze(), [2 * keys * config.linear_key_head_dim])
        return np.concatenate([qk, tiled(v)])
    if "out_proj" in name:
        return tiled(values.T).T
    return values if "norm" in name else tiled(values)


def _heads(count, size):
    sizes = "attention.key_length", "attention.value_length", "rope.dimension_count"
    return {"attention.head_count_kv": count} | dict.fromkeys(sizes, size)


def _full_rope(config):
    rope = getattr(config, "rope_parameters", {})
    return rope.get("full_attention", rope)


def _rope_settings(rope):
    keys = {"rope.freq_base": float(rope["rope_theta"])}
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "yarn":
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if "mscale_all_dim" in rope:
        keys["rope.scaling.yarn_log_multiplier"] = 0.1 * rope["mscale_all_dim"]
    return keys


def _gemma4_settings(config):
    count = config.num_hidden_layers
    layers = [config.per_layer_config[index] for index in range(count)]
    sliding = _heads(None, layers[0].head_dim)
    wide = config.num_kv_shared_layers if config.use_double_wide_mlp else 0
    width = config.intermediate_size
    return (
        _heads([layer.num_key_value_heads for layer in layers], layers[-1].head_dim)
        | {f"{key}_swa": size for key, size in sliding.items() if size}
        | _rope_settings(_full_rope(config))
        | {
            "rope.freq_base_swa": config.rope_parameters["sliding_attention"]["rope_theta"],
            "attention.sliding_window": config.sliding_window,
            "attention.sliding_window_pattern": [t != "full_attention" for t in config.layer_types],
            "feed_forward_length": [width] * (count - wide) + [2 * width] * wide if wide else width,
        }
    )
