"""The variants and shapes of the Llama family, against transformers."""

import numpy as np
import pytest
import torch

from tests.helpers import reference
from tests.helpers.checkpoints import tiny_checkpoint
from tests.models.oracle import (
    Subject,
    assert_as_close,
    every_path,
    every_target,
    plain_and_tuned,
)

ORIGINAL_LENGTH = {"original_max_position_embeddings": 64}
ROPES = {
    "default": {},
    "linear": {"factor": 4.0},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL_LENGTH},
    "yarn": {"factor": 16.0, **ORIGINAL_LENGTH},
}


def shape(hidden, ffn, heads, kv_heads, head_size, vocabulary):
    return {
        "family": "mistral",  # Llama's config insists that the heads divide the hidden size.
        "sliding_window": None,
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "vocab_size": vocabulary,
    }


SHAPES = {
    "head-6-group-1": ("f32", shape(18, 7, 3, 3, 6, 5)),
    "head-20-group-3": ("bf16", shape(51, 75, 6, 2, 20, 97)),
    "head-80-group-8": ("q4_0", shape(96, 160, 8, 1, 80, 263)),
    "head-128-group-2": ("f16", shape(100, 33, 2, 1, 128, 129)),
    "head-24-group-4": ("q8_0", shape(32, 32, 4, 1, 24, 17)),
}


@every_path
@pytest.mark.parametrize(("kind", "config"), SHAPES.values(), ids=SHAPES)
def test_sizes_that_fill_no_tile(lathe, tmp_path, kind, config, options):
    Subject.gguf(tiny_checkpoint(tmp_path / "model", **config), kind).check(lathe, *options)


@plain_and_tuned
def test_odd_sizes_with_rope_by_halves(lathe, tmp_path, options):
    folder = tiny_checkpoint(tmp_path, **shape(51, 75, 6, 2, 22, 97))
    Subject.safetensors(folder).check(lathe, *options)


@plain_and_tuned
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
def test_head(lathe, tmp_path, tied, options):
    Subject.safetensors(tiny_checkpoint(tmp_path, tie_word_embeddings=tied)).check(lathe, *options)


@every_path
def test_biases(lathe, tmp_path, options):
    folder = tiny_checkpoint(tmp_path, attention_bias=True, mlp_bias=True)
    Subject.safetensors(folder).check(lathe, *options)


def test_biases_of_quantized_matrices(lathe, tmp_path):
    folder = tiny_checkpoint(tmp_path / "model", attention_bias=True, mlp_bias=True)
    Subject.gguf(folder, "q8_0").check(lathe)


def test_norm_epsilon(lathe, tmp_path):
    Subject.safetensors(tiny_checkpoint(tmp_path, rms_norm_eps=0.01)).check(lathe)


@every_target
def test_f32_cache_leaves_only_f32_rounding(lathe, tmp_path, options):
    Subject.safetensors(tiny_checkpoint(tmp_path)).check(lathe, "--kv", "f32", *options)


@pytest.mark.parametrize("kind", ROPES)
def test_rope_past_the_original_length_from_both_containers(lathe, tmp_path, kind):
    rope = {"rope_type": kind, "rope_theta": 500.0, **ROPES[kind]}
    folder = tiny_checkpoint(tmp_path / "model", rope_parameters=rope)
    for subject in Subject.safetensors(folder), Subject.gguf(folder, "f32"):
        for options in ("-O0",), ("--kv", "f32"):
            subject.check(lathe, *options, tokens=subject.tokens(150))


@every_path
def test_sliding_window(lathe, tmp_path, options):
    subject = Subject.safetensors(tiny_checkpoint(tmp_path, family="mistral", sliding_window=70))
    subject.check(lathe, *options, tokens=subject.tokens(700))


@pytest.mark.parametrize("window", [1, 5, 64])
def test_sliding_window_at_the_edges_of_blocks(lathe, tmp_path, window):
    folder = tiny_checkpoint(tmp_path, family="mistral", sliding_window=window)
    subject = Subject.safetensors(folder)
    subject.check(lathe, "--chunk", 50, tokens=subject.tokens(200))


def test_six_digit_positions(lathe, tmp_path):
    """With a window, the last rows equal a short sequence's, but for the angles' rounding."""
    length, window, rows = 130_000, 8, 200
    config = shape(32, 32, 2, 1, 16, 16) | {"sliding_window": window}
    subject = Subject.safetensors(
        tiny_checkpoint(tmp_path, max_position_embeddings=length, **config)
    )
    tokens = subject.tokens(length)
    tail = tokens[-rows - window * subject.model.config.num_hidden_layers :]
    with torch.no_grad():
        positions = torch.arange(length - len(tail), length)
        in_f32 = subject.model(torch.tensor([tail]), position_ids=positions[None]).logits[0]
    actual = lathe.logits(subject.path, tokens, "-c", length, "--kv", "f32")
    assert np.isfinite(actual).all()
    exact = reference.logits(subject.model, tail)
    assert_as_close(actual[-rows:], exact[-rows:], in_f32.numpy()[-rows:])
