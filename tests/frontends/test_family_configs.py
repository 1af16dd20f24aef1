"""Each architecture's settings: its defaults, its older spellings, and what is refused."""

import json

import numpy as np
import pytest
import transformers

from tests.frontends.model_files import matrix, write_folder, write_gguf, write_json

FULL, SLIDING = range(2)
TYPES = [
    *("llama", "mistral", "mixtral", "granite", "granitemoe", "qwen2", "qwen3", "qwen3_moe"),
    *("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text", "gemma3", "gemma3_text"),
    *("gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text", "gpt2", "gpt_oss"),
    *("deepseek_v3", "deepseek_v32", "glm_moe_dsa"),
]
YARN = {"type": "yarn", "factor": 40.0, "original_max_position_embeddings": 4096}
OLDER_SPELLINGS = [
    ("qwen2", {"use_sliding_window": True, "max_window_layers": 30}),
    ("qwen3", {"sliding_window": 7, "max_window_layers": 0}),
    ("qwen3_moe", {"num_experts": 16, "use_sliding_window": True}),
    ("qwen3_5_text", {"full_attention_interval": 3, "partial_rotary_factor": 0.5}),
    ("gemma3_text", {"sliding_window_pattern": 3, "rope_local_base_freq": 2e4, "rope_theta": 3e5}),
    ("gemma3", {"text_config": {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}}),
    ("gemma4_text", {"num_hidden_layers": 8, "global_head_dim": 128}),
    ("gemma4_text", {"global_head_dim": 256, "num_global_key_value_heads": 1}),
    ("gemma4_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    ("gpt2", {"n_embd": 96, "n_inner": 100, "n_ctx": 5}),
    ("gpt_oss", {"rope_scaling": None}),
    ("deepseek_v3", {"q_lora_rank": None, "rope_scaling": YARN | {"mscale_all_dim": 1.0}}),
    ("deepseek_v32", {"first_k_dense_replace": 1}),
    ("glm_moe_dsa", {"index_topk_freq": 4, "index_skip_topk_offset": 3}),
    ("glm_moe_dsa", {"index_topk_freq": 3}),
    ("glm_moe_dsa", {"num_hidden_layers": 4, "index_topk_pattern": "FSFS"}),
]
LATENT = {
    "attention.kv_lora_rank": 32,
    "attention.q_lora_rank": 32,
    "attention.key_length": 24,
    "attention.value_length": 16,
    "rope.dimension_count": 8,
}
INDEXER = {f"attention.indexer.{key}": 8 for key in ["head_count", "key_length", "top_k"]}
EXPERTS = {"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32}


def folder_with(folder, model_type, stated):
    write_json(write_folder(folder) / "config.json", {"model_type": model_type} | stated)
    return folder


def gguf_with(folder, arch, keys, tensors=None):
    keys = {f"{arch}.{key}": value for key, value in keys.items()}
    return write_gguf(folder / "m.gguf", keys, tensors, arch=arch)


def each_layer(config, field):
    return [layer[field] for layer in config["layers"]]


@pytest.mark.parametrize(
    ("model_type", "stated"), [(name, {}) for name in TYPES] + OLDER_SPELLINGS, ids=str
)
def test_what_transformers_fills_in_changes_nothing(driver, tmp_path, model_type, stated):
    terse = driver.read("checkpoint", folder_with(tmp_path, model_type, stated))
    end_tokens = driver.read("text", tmp_path)["end_tokens"]
    reference = transformers.AutoConfig.from_pretrained(tmp_path)
    filled = json.loads(reference.to_json_string(use_diff=False))
    # The lists that these gave rise to must say the same on their own.
    for key in ["index_topk_freq", "index_topk_pattern", "sliding_window_pattern"]:
        filled.pop(key, None)
    write_json(tmp_path / "config.json", filled)
    assert driver.read("checkpoint", tmp_path) == terse
    assert driver.read("text", tmp_path)["end_tokens"] == end_tokens


def test_keys_of_another_class_have_no_effect(driver, tmp_path):
    plain = driver.read("checkpoint", folder_with(tmp_path, "llama", {}))
    foreign = {"sliding_window": 4, "logits_scaling": 3, "num_experts": 8, "kv_lora_rank": 16}
    assert driver.read("checkpoint", folder_with(tmp_path, "llama", foreign)) == plain


def test_dense_layers_among_experts(driver, tmp_path):
    stated = {"num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
    config = driver.read("checkpoint", folder_with(tmp_path, "qwen3_moe", stated))["config"]
    assert each_layer(config, "experts") == [False, True, False, False, False, True]
    assert each_layer(config, "ffn_size") == [6144, 0, 6144, 6144, 6144, 0]


@pytest.mark.parametrize(("layers", "scalar"), [(12, 32), (62, 16)])
def test_what_a_gemma_3_gguf_leaves_unsaid(driver, tmp_path, layers, scalar):
    keys = {"block_count": layers, "attention.key_length": 32, "attention.sliding_window": 8}
    keys |= {"rope.freq_base": 1e6, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
    config = driver.read("checkpoint", gguf_with(tmp_path, "gemma3", keys))["config"]
    assert each_layer(config, "kind")[:12] == ([SLIDING] * 5 + [FULL]) * 2
    assert config["attention"]["scale"] == np.float32(scalar**-0.5)
    assert config["attention"]["rope"]["frequencies"][0] == 1 / 8
    assert config["sliding"]["rope"]["frequencies"][::8] == pytest.approx([1, 1e-2])
    assert config["vocabulary"] == len(matrix())  # The converter cuts the embedding.


def test_a_gemma_gguf_must_state_its_rope(driver, tmp_path):
    path = gguf_with(tmp_path, "gemma3", {"rope.global.freq_base": 1e6})  # As Ollama spells it.
    driver.refuses("checkpoint", path, path, "'gemma3.rope.freq_base'")


@pytest.mark.parametrize(("context", "full"), [(2**20, [0, 1, 2, 6, 10]), (2**17, range(12))])
def test_indexers_of_a_glm_gguf_that_lists_none(driver, tmp_path, context, full):
    keys = LATENT | INDEXER | {"block_count": 13, "nextn_predict_layers": 1}
    path = gguf_with(tmp_path, "glm-dsa", keys | {"context_length": context})
    indexers = each_layer(driver.read("checkpoint", path)["config"], "indexer")
    assert indexers == [layer in full for layer in range(12)]


@pytest.mark.parametrize("sigmoid", [False, True])
def test_a_selection_bias_tells_the_gating_function_of_a_gguf(driver, tmp_path, sigmoid):
    tensors = {"blk.1.exp_probs_b.bias": matrix(shape=8)} if sigmoid else {}
    path = gguf_with(tmp_path, "deepseek2", LATENT | EXPERTS, tensors)
    assert driver.read("checkpoint", path)["config"]["experts"]["sigmoid"] == sigmoid


def test_gpt2_has_its_own_key_for_the_feed_forward(driver, tmp_path):
    for stated, size in [({"intermediate_size": 96}, 4 * 768), ({"n_inner": 96}, 96)]:
        config = driver.read("checkpoint", folder_with(tmp_path, "gpt2", stated))["config"]
        assert set(each_layer(config, "ffn_size")) == {size}


def test_yarn_scales_latent_scores_alike_in_both_containers(driver, tmp_path):
    stated = {"qk_nope_head_dim": 16, "qk_rope_head_dim": 8}
    stated["rope_scaling"] = YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}
    keys = {"type": "yarn", "factor": 40.0, "original_context_length": 4096}
    keys = {f"rope.scaling.{k}": v for k, v in (keys | {"yarn_log_multiplier": 0.0707}).items()}
    folder = folder_with(tmp_path / "hf", "deepseek_v3", stated)
    for model in [folder, gguf_with(tmp_path, "deepseek2", LATENT | keys)]:
        attention = driver.read("checkpoint", model)["config"]["attention"]
        assert attention["scale"] == pytest.approx((1 + 0.0707 * np.log(40)) ** 2 / 24**0.5)
        assert attention["rope"]["magnitude"] == 1


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("mixtral", "num_experts_per_tok", 9),
        ("mixtral", "num_local_experts", 2**40),
        ("granite", "logits_scaling", 0),
        ("qwen2", "layer_types", ["sliding_attention"] * 32),
        ("qwen3", "layer_types", ["full_attention"]),
        ("qwen3", "layer_types", ["chunked_attention"] * 32),
        ("qwen3", "per_layer_config", {"0": {"head_dim": 8}}),
        ("qwen3_5_text", "layer_types", ["sliding_attention"] * 32),
        ("qwen3_5_text", "linear_num_value_heads", 24),
        ("qwen3_5_text", "linear_num_value_heads", 2**16),
        ("qwen3_5_text", "linear_conv_kernel_dim", 0),
        ("qwen3_5_text", "partial_rotary_factor", 0.001),
        ("qwen3_5_text", "attn_output_gate", False),
        ("gemma3_text", "attn_logit_softcapping", 50.0),
        ("gemma3_text", "hidden_activation", "gelu"),
        ("gemma3_text", "use_bidirectional_attention", True),
        ("gemma3_text", "rope_parameters", {"rope_theta": 1e4}),
        ("gemma4_text", "use_bidirectional_attention", "all"),
        ("gemma4_text", "num_kv_shared_layers", 26),
        ("gemma4_text", "vocab_size_per_layer_input", 10),
        ("gemma4_text", "hidden_size_per_layer_input", 2**24),
        ("gemma4_text", "per_layer_config", {"05": {"head_dim": 8}}),
        ("gemma4_text", "per_layer_config", {"05": {"intermediate_size": 8}}),
        ("gemma4_text", "per_layer_config", {"30": {"head_dim": 8}}),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "activation_function", "relu"),
        ("gpt_oss", "swiglu_limit", 10.0),
        ("deepseek_v3", "scoring_func", "softmax"),
        ("deepseek_v3", "topk_method", "greedy"),
        ("deepseek_v3", "n_group", 7),
        ("deepseek_v3", "topk_group", 9),
        ("deepseek_v3", "qk_rope_head_dim", 7),
        ("deepseek_v32", "q_lora_rank", None),
        ("deepseek_v32", "index_head_dim", 32),
        ("deepseek_v32", "max_position_embeddings", 2**25),
        ("glm_moe_dsa", "indexer_types", ["shared"] * 78),
        ("glm_moe_dsa", "index_topk_pattern", "FS"),
        ("glm_moe_dsa", "mlp_layer_types", ["other"] * 78),
    ],
    ids=lambda value: str(value)[:32],
)
def test_refused_settings(driver, tmp_path, model_type, key, value):
    folder = folder_with(tmp_path, model_type, {key: value})
    driver.refuses("checkpoint", folder, folder / "config.json", f"'{key}")


@pytest.mark.parametrize(
    ("arch", "others", "key", "value"),
    [
        ("llama", EXPERTS, "expert_used_count", 0),
        ("llama", {"block_count": 3}, "feed_forward_length", [32, 64]),
        ("granite", {}, "rope.scaling.finetuned", False),
        ("gemma3", {}, "attn_logit_softcapping", 50.0),
        ("gemma4", {"rope.freq_base": 1e6}, "attention.sliding_window_pattern", [True, False]),
        ("gemma4", {"rope.freq_base": 1e6}, "attention.shared_kv_layers", 2),
        ("deepseek2", LATENT | EXPERTS, "expert_gating_func", 3),
        ("deepseek2", LATENT | EXPERTS | {"expert_group_used_count": 1}, "expert_group_count", 2),
        ("deepseek2", LATENT, "attention.key_length", 8),
        ("deepseek2", LATENT, "attention.temperature_scale", 0.1),
        ("glm-dsa", LATENT | INDEXER, "attention.indexer.types", [False, True]),
    ],
    ids=lambda value: str(value)[:32],
)
def test_refused_gguf_keys(driver, tmp_path, arch, others, key, value):
    path = gguf_with(tmp_path, arch, others | {key: value})
    driver.refuses("checkpoint", path, path, f"'{arch}.{key}'")
