"""Attention at depth, and the int8 cache."""

import numpy as np
import pytest

from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.models.oracle import (
    F32_NOISE,
    Subject,
    assert_same_bits,
    every_path,
    every_target,
    plain_and_tuned,
)

Q8 = "--kv", "q8"
# Past 16 blocks, so that the first strands have two.
DEPTH = 1200


def subject(folder, heads, kv_heads, head_size, window=None):
    config = {
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "sliding_window": window,
        "num_hidden_layers": 1,
        "max_position_embeddings": DEPTH,
    }
    return Subject.safetensors(tiny_checkpoint(folder, family="mistral", **config))


@every_target
@pytest.mark.parametrize(
    ("shape", "kv"),
    [
        ((4, 1, 64), "f32"),
        ((2, 2, 128, 1100), "f16"),
        ((26, 26, 6, 400), "q8"),
        ((16, 1, 48), "q8"),
    ],
    ids=["grouped", "window", "five-strands", "one-cached-head"],
)
def test_deep_rows_are_right_and_the_same_in_both_phases(lathe, tmp_path, shape, kv, options):
    model = subject(tmp_path, *shape)
    tokens, options = model.tokens(DEPTH), ("--kv", kv, *options)
    model.check(lathe, *options, tokens=tokens)
    expected = lathe.logits(model.path, tokens, *options)
    for schedule in ("-t", 1, "--chunk", 2), ("-t", 3, "--chunk", 45, "--prompt-tokens", 1130):
        assert_same_bits(lathe.logits(model.path, tokens, *schedule, *options), expected)


@every_path
def test_q8_rounds_as_its_simulation_does(lathe, tmp_path, options):
    """In one layer, only a value within f32's noise of a tie may round the other way. That errs by
    a step, where rounding errs by sqrt(1/12) of one."""
    model = subject(tmp_path, 4, 2, 80)
    tokens = model.tokens()
    simulated = reference.logits(model.rounding_model((*Q8, *options)), tokens)
    rounding = np.linalg.norm(simulated - reference.logits(model.model, tokens))
    error = np.linalg.norm(lathe.logits(model.path, tokens, *Q8, *options) - simulated)
    assert error <= np.sqrt(12 * 127 * F32_NOISE) * rounding


@plain_and_tuned
@pytest.mark.parametrize("factor", [0, 1e6])
def test_q8_holds_values_of_any_size(lathe, tmp_path, factor, options):
    with edited_tensors(tiny_checkpoint(tmp_path)) as tensors:
        tensors["model.layers.0.self_attn.v_proj.weight"] *= factor
    Subject.safetensors(tmp_path).check(lathe, *Q8, *options)


@plain_and_tuned
@pytest.mark.parametrize("matrix", ["k_proj", "v_proj"])
def test_q8_does_not_hide_nan(lathe, tmp_path, matrix, options):
    with edited_tensors(tiny_checkpoint(tmp_path)) as tensors:
        tensors[f"model.layers.0.self_attn.{matrix}.weight"][1, 2] = np.nan
    assert "NaN" in lathe.error("run", tmp_path, "--tokens", "3,4,5", *Q8, *options)
