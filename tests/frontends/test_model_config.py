"""Hyperparameters and rope frequencies, against transformers."""

import json

import numpy as np
import pytest
import transformers
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tests.frontends.model_files import ABSENT, CONFIG, matrix, write_folder, write_gguf, write_json

ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 8192}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 4096}
ROPES = [
    {},
    {"rope_theta": 100000, "rope_scaling": None},
    {"rope_theta": 1e3, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    {"rope_scaling": {"type": "linear", "factor": 3.0}},
    {"rope_scaling": {"type": "dynamic", "factor": 2.0}},
    {"rope_theta": 5e5, "rope_scaling": LLAMA3 | {"factor": 8.0}},
    {"rope_parameters": LLAMA3 | {"factor": 32.0, "rope_theta": 5e5}},
    {"rope_scaling": YARN},
    {"rope_scaling": YARN, ORIGINAL: 512},
    {"rope_scaling": {"type": "yarn", "factor": 2.5}},
    {"rope_parameters": YARN | {"truncate": False, "beta_fast": 16.0, "beta_slow": 2.0}},
    {"rope_parameters": YARN | {"attention_factor": 1.5}},
    {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
    {"rope_scaling": {"type": "linear", "factor": 2.0}, "rope_parameters": YARN},
]


def reference_rope(folder):
    rope = LlamaRotaryEmbedding(transformers.AutoConfig.from_pretrained(folder))
    return rope.inv_freq.numpy(), rope.attention_scaling


def assert_same_rope(rope, frequencies, magnitude):
    # torch's vectorised pow may be one unit off in the last place; a reciprocal can double that.
    ours = np.float32(rope["frequencies"])
    np.testing.assert_array_max_ulp(ours, frequencies, maxulp=2)
    assert (ours == frequencies).mean() > 0.9
    assert rope["magnitude"] == np.float32(magnitude)


@pytest.mark.parametrize("head_dim", [64, 80, 128])
@pytest.mark.parametrize("rope", ROPES, ids=json.dumps)
def test_rope_equals_transformers(driver, tmp_path, rope, head_dim):
    write_folder(tmp_path, head_dim=head_dim, max_position_embeddings=16384, **rope)
    assert_same_rope(driver.read("checkpoint", tmp_path)["rope"], *reference_rope(tmp_path))


@pytest.mark.parametrize(
    ("rope", "keys"),
    [
        ({"type": "linear", "factor": 3.0}, {"scaling.type": "linear", "scaling.factor": 3.0}),
        ({"type": "linear", "factor": 3.0}, {"scale_linear": 3.0}),
        (None, {"scaling.type": "none", "scaling.factor": 3.0}),
        (None, {"scaling.factor": 0.0}),
        (
            YARN | {"beta_fast": 8.0, "attention_factor": 1.5},
            {
                "scaling.type": "yarn",
                "scaling.factor": 4.0,
                "scaling.original_context_length": 4096,
                "scaling.yarn_beta_fast": 8.0,
                "scaling.yarn_attn_factor": 1.5,
            },
        ),
    ],
)
def test_gguf_rope_equals_transformers(driver, tmp_path, rope, keys):
    write_folder(tmp_path, rope_theta=5e5, rope_scaling=rope)
    keys = {f"llama.rope.{key}": value for key, value in (keys | {"freq_base": 5e5}).items()}
    path = write_gguf(tmp_path / "m.gguf", keys)
    assert_same_rope(driver.read("checkpoint", path)["rope"], *reference_rope(tmp_path))


def test_stored_rope_divisors_are_folded(driver, tmp_path):
    plain = driver.read("checkpoint", write_gguf(tmp_path / "m.gguf"))

    def with_divisors(divisors):
        return write_gguf(tmp_path / "m.gguf", tensors={"rope_freqs.weight": divisors})

    divisors = np.arange(1, 9, dtype=np.float32)
    scaled = driver.read("checkpoint", with_divisors(divisors))
    assert scaled["rope"]["frequencies"] == list(
        np.float32(plain["rope"]["frequencies"]) / divisors
    )
    assert set(scaled["tensors"]) == {"token_embd.weight"}
    for bad in [matrix(1, 7), matrix(0, 8), matrix(np.nan, 8)]:
        driver.refuses("checkpoint", with_divisors(bad), "rope_freqs.weight")


def test_rope_for_each_layer_type(driver, tmp_path):
    by_type = {"full_attention": {"rope_theta": 1e6}, "sliding_attention": YARN}
    nested = write_folder(tmp_path / "nested", rope_parameters=by_type)
    flat = write_folder(tmp_path / "flat", rope_theta=1e6)
    assert driver.read("checkpoint", nested) == driver.read("checkpoint", flat)


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
@pytest.mark.parametrize(
    "stated", [{}, {"head_dim": 48}, {"head_dim": None}, {"sliding_window": None}]
)
def test_sizes_are_the_references(driver, tmp_path, model_type, stated):
    write_json(write_folder(tmp_path) / "config.json", {"model_type": model_type} | stated)
    reference = transformers.AutoConfig.from_pretrained(tmp_path)
    config = driver.read("checkpoint", tmp_path)["config"]
    attention = config["sliding"]
    assert (config["family"], config["vocabulary"]) == ("llama", reference.vocab_size)
    assert config["hidden_size"] == reference.hidden_size
    sizes = [layer["ffn_size"] for layer in config["layers"]]
    assert sizes == [reference.intermediate_size] * reference.num_hidden_layers
    assert attention["heads"] == reference.num_attention_heads
    assert attention["kv_heads"] == reference.num_key_value_heads
    assert attention["head_size"] == reference.head_dim
    assert attention["window"] == (getattr(reference, "sliding_window", None) or 0)
    assert config["max_context"] == reference.max_position_embeddings
    assert config["norm_epsilon"] == np.float32(reference.rms_norm_eps)


def test_spellings_that_change_nothing(driver, tmp_path):
    expected = driver.read("checkpoint", write_folder(tmp_path))
    extras = {"a": float("inf"), "b": [float("nan")], "c": {"__float__": "-Infinity"}}
    text = json.dumps(
        CONFIG | extras | {"hidden_size": 64.0, "quantization_config": None}, indent=1
    )
    (tmp_path / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert driver.read("checkpoint", tmp_path) == expected


@pytest.mark.parametrize(
    ("text", "words"), [('{\n "a": 1,\n "b" 2}', "config.json:3:6"), ("[]", "JSON object")]
)
def test_syntax_errors(driver, tmp_path, text, words):
    (write_folder(tmp_path) / "config.json").write_text(text)
    driver.refuses("checkpoint", tmp_path, words)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "phi3"}, "'phi3', but the supported architectures are: deepseek_v3, "),
        ({"model_type": ABSENT}, "'model_type' is missing"),
        ({"text_config": {"model_type": "gemma3n_text"}}, "gemma3n_text"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"quantization_config": {"quant_method": "hqq"}}, "'hqq'"),
        ({"quantization": {"mode": "nvfp4"}}, "'nvfp4'"),
        ({"partial_rotary_factor": 0.5}, "partial rotary"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial rotary"),
        ({"rope_scaling": {"type": "longrope"}}, "'longrope'"),
        ({"rope_scaling": {"type": "linear"}}, "'rope_scaling.factor' is missing"),
        ({"rope_scaling": "yarn"}, "object"),
        ({"rope_theta": float("nan")}, "rope_theta"),
        ({"rms_norm_eps": float("inf")}, "rms_norm_eps"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"num_attention_heads": 0}, "'num_attention_heads' is 0"),
        ({"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ({"head_dim": 15}, "even head size"),
        ({"hidden_size": -64}, "hidden_size"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"hidden_size": 64.5}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"vocab_size": 2**64 - 1}, "vocab_size"),
        ({"tie_word_embeddings": "false"}, "true or false"),
    ],
)
def test_refused_configs(driver, tmp_path, config, words):
    driver.refuses("checkpoint", write_folder(tmp_path, **config), tmp_path / "config.json", words)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("expert_count", 10**6),
        ("block_count", ABSENT),
        ("embedding_length", "64"),
        ("attention.head_count_kv", 3),
        ("attention.head_count_kv", [2, 4]),
        ("attention.value_length", 32),
        ("attention.causal", False),
        ("rope.dimension_count", 8),
        ("rope.scaling.type", "longrope"),
        ("rope.freq_base", 0.0),
    ],
)
def test_refused_gguf_keys(driver, tmp_path, key, value):
    path = write_gguf(tmp_path / "m.gguf", {f"llama.{key}": value})
    driver.refuses("checkpoint", path, path, key)


def test_other_gguf_architectures(driver, tmp_path):
    driver.refuses("checkpoint", write_gguf(tmp_path / "m.gguf", arch="phi3"), "'phi3'", "llama")


def test_a_gguf_size_may_be_repeated_for_each_layer(driver, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {"llama.attention.head_count_kv": [2, 2]})
    assert driver.read("checkpoint", path)["config"]["attention"]["kv_heads"] == 2
