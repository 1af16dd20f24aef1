"""A tiny model for each family, and for each setting that changes its equations.

No two sizes are equal without need, so that a mix-up shows. Widths are multiples of 32, so that
the same models can be quantized.
"""

from dataclasses import dataclass, field

DECODED = 6  # The last rows of each sequence.

BASE = {"vocab_size": 323, "head_dim": 32}
WINDOW = {"sliding_window": 24}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 128}

MIXTRAL = {"num_local_experts": 6, "num_experts_per_tok": 2}
QWEN_MOE = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
GRANITE = {
    "head_dim": 16,
    "embedding_multiplier": 6.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.0,
    "tie_word_embeddings": True,
}
GPT_OSS = MIXTRAL | WINDOW | {"rope_parameters": YARN | {"rope_theta": 1.5e5, "truncate": False}}
QWEN35 = {
    "layer_types": [LINEAR, FULL],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e3,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
GEMMA = WINDOW | {"tie_word_embeddings": True, "final_logit_softcapping": 5.0}
GEMMA3 = GEMMA | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
GEMMA4 = GEMMA | {"layer_types": [SLIDING, FULL], "global_head_dim": 64}
KEYS_AS_VALUES = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_DENSE = KEYS_AS_VALUES | {"hidden_size_per_layer_input": 0}
GEMMA4_PLE = GEMMA4 | {
    "layer_types": [SLIDING, FULL] * 2,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": BASE["vocab_size"],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 24,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
}
DEEPSEEK = LATENT | {
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "rope_parameters": YARN | {"rope_theta": 1e4, "mscale": 1.0, "mscale_all_dim": 1.0},
}
# llama.cpp takes for granted that rope turns half of an indexer's head.
INDEXER = {"index_n_heads": 8, "index_head_dim": 64, "index_topk": 12, "qk_rope_head_dim": 32}
GLM52 = LATENT | INDEXER | {"indexer_types": ["full", "shared"]}

ONE_BLOCK = {"hidden_size": 16, "intermediate_size": 16}
SIGLIP = ONE_BLOCK | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
QWEN_VISION = ONE_BLOCK | {"depth": 1, "num_heads": 2, "num_position_embeddings": 4}
GEMMA4_VISION = SIGLIP | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4}

# The mean and deviation of the tensors whose names end so, where the usual ones would hide a term.
SLOW_DECAY = {"A_log": (-2.5, 1)}
UNSCALED_SCORES = {"q_norm.weight": (0.25, 0.06)}
SMALL_CORRECTION = {"e_score_correction_bias": (0, 0.1)}
PAST_THE_CLAMP = {"sinks": (2, 1), "gate_up_proj": (0, 0.5), "down_proj": (0, 0.01)}


@dataclass(frozen=True)
class Family:
    model_type: str
    config: dict
    spreads: dict = field(default_factory=dict)
    wrapper: tuple[str, dict] | None = None  # A multimodal model's type and its vision tower.
    length: int = 103  # A page of 64 positions falls out of the window, and no tile is full.


FAMILIES = {
    "qwen2": Family("qwen2", {"head_dim": 16}),
    "qwen3": Family("qwen3", {"tie_word_embeddings": True}),
    "qwen3_moe": Family("qwen3_moe", QWEN_MOE | {"norm_topk_prob": True}),
    "mixtral": Family("mixtral", MIXTRAL),
    "granite": Family("granite", GRANITE),
    "granite_moe": Family("granitemoe", GRANITE | MIXTRAL),
    "gpt2": Family("gpt2", {"head_dim": 16, "num_key_value_heads": 4, "tie_word_embeddings": True}),
    "gpt_oss": Family("gpt_oss", GPT_OSS, PAST_THE_CLAMP),
    "qwen35": Family("qwen3_5_text", QWEN35, SLOW_DECAY),
    "qwen35_moe": Family(
        "qwen3_5_moe_text",
        QWEN35
        | QWEN_MOE
        | {"layer_types": [LINEAR, FULL, LINEAR], "shared_expert_intermediate_size": 96},
        SLOW_DECAY,
    ),
    "gemma3": Family("gemma3_text", GEMMA3 | {"num_hidden_layers": 6, "query_pre_attn_scalar": 32}),
    "gemma4": Family("gemma4_text", GEMMA4_DENSE, UNSCALED_SCORES),
    "gemma4_moe": Family(
        "gemma4_text",
        GEMMA4_DENSE
        | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3}
        | {"moe_intermediate_size": 32},
        UNSCALED_SCORES | {"router.proj.weight": (0, 1)},
    ),
    "gemma4_ple": Family("gemma4_text", GEMMA4_PLE, UNSCALED_SCORES),
    "deepseek_v3": Family("deepseek_v3", DEEPSEEK, SMALL_CORRECTION),
    "deepseek_v32": Family("deepseek_v32", DEEPSEEK | INDEXER, SMALL_CORRECTION),
    "glm5": Family("glm_moe_dsa", LATENT | INDEXER, SMALL_CORRECTION),
    "glm52": Family("glm_moe_dsa", GLM52, SMALL_CORRECTION),
}

# Settings that GGUF cannot hold, or that add no kernel.
VARIANTS = {
    "qwen2_window": Family("qwen2", WINDOW | {"use_sliding_window": True, "max_window_layers": 1}),
    "qwen3_moe_unnormalized": Family("qwen3_moe", QWEN_MOE | {"mlp_only_layers": [0]}),
    "gpt_oss_rounded": Family(
        "gpt_oss", GPT_OSS | {"rope_parameters": YARN | {"rope_theta": 1.5e5}}, PAST_THE_CLAMP
    ),
    "deepseek_v3_plain_queries": Family(
        "deepseek_v3",
        DEEPSEEK | {"q_lora_rank": None, "norm_topk_prob": False, "rms_norm_eps": 0.01},
        SMALL_CORRECTION,
    ),
    "glm5_long_selection": Family(
        "glm_moe_dsa",
        GLM52 | {"index_topk": 100, "qk_rope_head_dim": 16},
        SMALL_CORRECTION,
        length=211,
    ),
    "gemma4_unified": Family("gemma4_unified_text", KEYS_AS_VALUES, UNSCALED_SCORES),
    "qwen35_vision": Family("qwen3_5_text", QWEN35, SLOW_DECAY, wrapper=("qwen3_5", QWEN_VISION)),
    "gemma3_vision": Family(
        "gemma3_text",
        GEMMA3
        | {"layer_types": [SLIDING, FULL], "query_pre_attn_scalar": 48}
        | {"final_logit_softcapping": None},  # transformers' wrapper would leave it out.
        wrapper=("gemma3", SIGLIP),
    ),
    "gemma4_vision": Family(
        "gemma4_text", GEMMA4_PLE, UNSCALED_SCORES, wrapper=("gemma4", GEMMA4_VISION)
    ),
}
EVERY = FAMILIES | VARIANTS


def mixed_formats(name):
    """As in published files, neighbours in a launch differ, and the smallest stay floats."""
    role = name.split(".")[-2]
    if role in ("ssm_alpha", "proj", "inp_gate"):
        return "f16"
    return "q4_0" if role.startswith(("ffn_gate", "ffn_up", "attn_q")) else "q8_0"


# A quantized file for each mechanism: its family, and its matrices' formats.
QUANTIZED = {
    f"{family}_quantized": (family, formats)
    for family, formats in {
        "gpt2": mixed_formats,
        "gpt_oss": lambda name: "mxfp4" if "_exps" in name else "q8_0",
        "qwen3_moe": mixed_formats,
        "qwen35_moe": mixed_formats,
        "gemma4_moe": mixed_formats,
        "gemma4_ple": mixed_formats,
        "deepseek_v3": mixed_formats,
        "glm52": mixed_formats,
    }.items()
}
