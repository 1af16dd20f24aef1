"""The convolution and the delta rule, in shapes that the families' models lack."""

import numpy as np
import pytest

from tests.families.subjects import assert_within_1e4, save_family
from tests.families.table import LINEAR, QWEN35, SLOW_DECAY, Family
from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors, random_tokens
from tests.models.oracle import TUNED, assert_same_bits, plain_and_tuned

F32 = "--kv", "f32"
TOKENS, PROMPT = random_tokens(40), 35
KEYS = "num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim"
SHAPES = {"published": (1, 2, 128, 128, 4), "odd": (3, 3, 7, 6, 2), "long": (1, 3, 12, 24, 18)}


def checkpoint(folder, shape):
    sizes = {f"linear_{key}": size for key, size in zip(KEYS, shape, strict=True)}
    return save_family(Family("qwen3_5_text", QWEN35 | sizes, SLOW_DECAY), folder)


@pytest.fixture(scope="module", params=SHAPES)
def model(request, tmp_path_factory):
    folder = checkpoint(tmp_path_factory.mktemp("recurrence"), SHAPES[request.param])
    return folder, reference.logits(reference.load_model(folder), TOKENS)


@pytest.mark.parametrize(
    "options",
    [("-O0",), (*F32, *TUNED["x86-64-v3"]), (*F32, *TUNED["x86-64-v4-vnni"])],
    ids=["O0", "16 columns", "32 columns"],
)
def test_any_shape_in_any_chunks(lathe, model, options):
    """A chunk of two rows is shorter than what the convolution remembers."""
    folder, exact = model
    whole = lathe.logits(folder, TOKENS, *options)
    assert_within_1e4(whole, exact)
    split = "-t", 3, "--chunk", 2, "--prompt-tokens", PROMPT
    assert_same_bits(lathe.logits(folder, TOKENS, *split, *options), whole)


def test_any_shape_on_a_gpu(cuda, model):
    folder, exact = model
    options = *F32, "--prefill-mode", "device-f32"
    whole = cuda.rows(folder, TOKENS, *options, prompt=PROMPT)
    assert_within_1e4(whole, exact)
    assert_same_bits(cuda.rows(folder, TOKENS, *options, "--chunk", 17, prompt=PROMPT), whole)


@plain_and_tuned
def test_a_key_that_overflows_fails_the_step(lathe, tmp_path, options):
    """Its squares are infinite, so it would pass for a key of zeros."""
    folder = checkpoint(tmp_path, SHAPES["odd"])
    with edited_tensors(folder) as tensors:
        (name,) = (name for name in tensors if "conv1d" in name)
        tensors[name][21:42] *= 1e25
    error = lathe.error("logits", folder, "--tokens", "1,2,3", "-o", tmp_path / "x.npy", *options)
    assert "finite" in error


def test_a_model_of_recurrent_layers_alone(lathe, tmp_path):
    family = Family("qwen3_5_text", QWEN35 | {"layer_types": [LINEAR]}, SLOW_DECAY)
    folder = save_family(family, tmp_path)
    exact = reference.logits(reference.load_model(folder), TOKENS)
    assert_within_1e4(lathe.logits(folder, TOKENS, "--prompt-tokens", PROMPT), exact)


@pytest.mark.parametrize("model", ["published"], indirect=True)
def test_a_layer_takes_six_launches(lathe, model):
    """Two of them are the feed-forward's."""
    plan = lathe("inspect", model[0], "--stage", "plan").stdout.split("plan.phase @decode")[1]
    launches = [line for line in plan.splitlines() if "plan.launch" in line]
    rule = np.flatnonzero(["@delta_rule" in line for line in launches])[0]
    assert "@embed" in launches[rule - 3]
    assert "@convolve" in launches[rule - 1]
    assert all("matmul" in launches[rule + i] for i in (-2, 1, 2, 3, 4))
