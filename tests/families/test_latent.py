"""Latent attention and its indexer at depth, and in shapes that the families' models lack."""

import functools

import numpy as np
import pytest
import torch
from transformers.models.glm_moe_dsa import modeling_glm_moe_dsa

from tests.families.table import LATENT
from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors, random_tokens, tiny_checkpoint
from tests.models.oracle import (
    Subject,
    assert_as_close,
    assert_same_bits,
    every_target,
    plain_and_tuned,
)

ATTENTION = "model.layers.0.self_attn."
F32 = "--kv", "f32"
INDEXER = {"index_n_heads": 8, "index_head_dim": 48}
TOP_K = 100


@pytest.fixture(autouse=True)
def _ties_go_to_the_lower_position(monkeypatch):
    select = functools.partial(modeling_glm_moe_dsa.select_topk_indices, deterministic=True)
    monkeypatch.setattr(modeling_glm_moe_dsa, "select_topk_indices", select)


def checkpoint(folder, heads, rank=64, rope=16, top_k=None):
    """One layer. The indexer's keys depend on the token alone, so its repeats tie exactly."""
    config = LATENT | {
        "num_hidden_layers": 1,
        "vocab_size": 32,
        "intermediate_size": 32,
        "q_lora_rank": 32,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "kv_lora_rank": rank,
        "qk_rope_head_dim": rope,
        "head_dim": rope,
        "n_group": 1,
        "topk_group": 1,
        "max_position_embeddings": 4096,
    }
    if not top_k:
        return tiny_checkpoint(folder, family="deepseek_v3", **config)
    tiny_checkpoint(folder, family="glm_moe_dsa", **config, **INDEXER, index_topk=top_k)
    with edited_tensors(folder) as tensors:
        for part in "weight", "bias":
            tensors[f"{ATTENTION}indexer.k_norm.{part}"][:rope] = 0
    return folder


def few_tokens(count):
    """Of so few kinds that no two scores are close unless they are equal."""
    return random_tokens(count, 7)


def logits_with(folder, tokens, rounded=lambda x: x, indexer_rounded=None):
    """The reference's, with what the two caches hold rounded."""
    model = reference.load_model(folder)
    attention = model.model.layers[0].self_attn
    expand = attention.expand_kv

    def expand_rounded(latent, rotary):
        cached = rounded(torch.cat([latent, rotary], -1))
        return expand(*cached.split([latent.shape[-1], rotary.shape[-1]], -1))

    attention.expand_kv = expand_rounded
    if indexer_rounded:
        attention.indexer.k_norm.register_forward_hook(lambda _m, _x, y: indexer_rounded(y))
    return reference.logits(model, tokens)


@every_target
@pytest.mark.parametrize(
    ("shape", "depth"),
    [((3, 24, 6), 1650), ((20, 64, 16, TOP_K), 330), ((96, 32, 16), 200)],
    ids=["strands-of-two-blocks", "ties", "two-groups"],
)
def test_rows_are_right_and_the_same_in_both_phases(lathe, tmp_path, shape, depth, options):
    model, tokens = checkpoint(tmp_path, *shape), few_tokens(depth)
    actual, exact = lathe.logits(model, tokens, *F32, *options), logits_with(model, tokens)
    assert_as_close(actual, exact, exact)
    for schedule in ("-t", 1, "--chunk", 2), ("-t", 3, "--chunk", 45):
        assert_same_bits(lathe.logits(model, tokens, *F32, *schedule, *options), actual)


@plain_and_tuned
def test_q8_has_one_scale_for_each_vector(lathe, tmp_path, options):
    def to_int8(x):
        step = x.abs().amax(-1, keepdim=True) / 127
        return (x / step).round() * step

    model, tokens = checkpoint(tmp_path, 4, top_k=TOP_K), few_tokens(200)
    actual = lathe.logits(model, tokens, "--kv", "q8", *options)
    # Rounded keys select other positions, which would dwarf the rest of the rounding.
    same_selection = logits_with(model, tokens, indexer_rounded=to_int8)
    assert_as_close(actual, same_selection, logits_with(model, tokens, to_int8, to_int8))


def assert_nan_fails_past_the_top_k(lathe, folder, *options):
    with edited_tensors(checkpoint(folder, 4, top_k=12)) as tensors:
        tensors[f"{ATTENTION}indexer.wq_b.weight"][70, 2] = np.nan
    assert np.isfinite(lathe.logits(folder, few_tokens(12), *options)).all()
    ids = ",".join(map(str, few_tokens(13)))
    assert "NaN" in lathe.error("run", folder, "--tokens", ids, "-n", 1, *options)


@plain_and_tuned
def test_the_indexer_does_not_hide_nan(lathe, tmp_path, options):
    assert_nan_fails_past_the_top_k(lathe, tmp_path, *options)


def test_a_gpus_indexer_does_not_hide_nan(cuda, tmp_path):
    assert_nan_fails_past_the_top_k(cuda, tmp_path, *cuda.options)


@pytest.mark.parametrize(
    ("shape", "depth"),
    [((2, 16, 8), 2120), ((20, 136, 8, 70), 140)],
    ids=["splits-of-two-blocks", "chunks-and-ties"],
)
def test_a_gpu_is_right_in_both_phases(cuda, tmp_path, shape, depth):
    model, tokens = checkpoint(tmp_path, *shape), few_tokens(depth)
    exact = logits_with(model, tokens)
    actual = cuda.rows(model, tokens, *F32, "--prefill-mode", "device-f32", prompt=depth - 3)
    for phase in slice(-3), slice(-3, None):
        assert_as_close(actual[phase], exact[phase], exact[phase])


@pytest.mark.parametrize("gpu", ["turing", "vulkan_matrix"], indirect=True)
def test_matrix_units_take_a_wide_vector_in_chunks(gpu, tmp_path):
    gpu.check(Subject.safetensors(checkpoint(tmp_path, 18, 72, 8)))


def test_a_vector_that_no_gpu_kernel_takes_stays_on_the_cpu(cuda, tmp_path):
    model, tokens = checkpoint(tmp_path, 3, 24, 6), few_tokens(9)
    options = "--device", cuda.device, "--tokens", "3,4", *F32
    assert "multiple of 8" in cuda.error("run", model, *options, "--strict")
    actual = cuda.logits(model, tokens, *options[:2], *F32, "--prefill-mode", "device-f32")
    exact = logits_with(model, tokens)
    assert_as_close(actual, exact, exact)
