"""Row ops in shapes that the families' models lack, and the launches that they cost."""

import re

import pytest

from tests.families.subjects import assert_within_1e4, save_family
from tests.families.table import (
    FULL,
    GEMMA4_PLE,
    QWEN35,
    SLIDING,
    SLOW_DECAY,
    UNSCALED_SCORES,
    Family,
)
from tests.helpers import reference
from tests.helpers.checkpoints import random_tokens, tiny_checkpoint
from tests.models.oracle import plain_and_tuned

TOKENS = random_tokens(30)
F32 = "--kv", "f32", "--prompt-tokens", 27
SIZES = {"hidden_size": 35, "intermediate_size": 21, "num_attention_heads": 3}
ONE_CACHED_HEAD = {"num_key_value_heads": 1}
# Or else ten layers would multiply f32's own roundings past the bound.
SMALL_BRANCHES = {
    f"post_{norm}.weight": (0.3, 0.1)
    for norm in ("attention_layernorm", "feedforward_layernorm", "per_layer_input_norm")
}

# No row or group is whole vectors, and the activations are driven far into their tails.
ODD = {
    "gemma4": Family(
        "gemma4_text",
        GEMMA4_PLE
        | SIZES
        | ONE_CACHED_HEAD
        | {"layer_types": [SLIDING, FULL] * 5, "head_dim": 8, "global_head_dim": 24}
        | {"hidden_size_per_layer_input": 5, "final_logit_softcapping": 1.0}
        | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2}
        | {"moe_intermediate_size": 7},
        UNSCALED_SCORES | SMALL_BRANCHES | {"mlp.gate_proj.weight": (0, 3)},
    ),
    "qwen35": Family(
        "qwen3_5_text",
        QWEN35 | SIZES | ONE_CACHED_HEAD | {"head_dim": 24, "linear_value_head_dim": 6},
        SLOW_DECAY | {"dt_bias": (0, 15)},
    ),
    "gpt2": Family(
        "gpt2", SIZES | {"hidden_size": 24, "head_dim": 8, "num_key_value_heads": 3, "n_inner": 21}
    ),
}


@pytest.fixture(scope="module", params=ODD)
def odd(request, tmp_path_factory):
    """A folder, and transformers' logits."""
    folder = save_family(ODD[request.param], tmp_path_factory.mktemp(request.param))
    return folder, reference.logits(reference.load_model(folder), TOKENS)


@plain_and_tuned
def test_odd_sizes(lathe, odd, options):
    assert_within_1e4(lathe.logits(odd[0], TOKENS, *F32, *options), odd[1])


def test_odd_sizes_on_a_gpu(cuda, odd):
    options = *cuda.options, "--prefill-mode", "device-f32"
    assert_within_1e4(cuda.logits(odd[0], TOKENS, *F32, *options), odd[1])


@pytest.mark.parametrize(
    ("family", "launches"),
    [("llama", 5), ("gpt2", 5), ("qwen3", 6), ("gemma3_text", 6), ("gemma4_text", 8)],
)
def test_depth_adds_launches_but_no_kernels(lathe, tmp_path, family, launches):
    def decode(layers):
        config = {"num_hidden_layers": layers, "head_dim": 16, "num_key_value_heads": 4}
        if family == "gemma4_text":
            config |= {"layer_types": [FULL] * layers, "global_head_dim": 16}
            config |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 320}
        folder = tiny_checkpoint(tmp_path / str(layers), family=family, **config)
        plan = lathe("inspect", folder, "--stage", "plan").stdout
        return re.findall(r"plan.launch @(\w+)", plan.split("plan.phase ")[2])

    shallow, deep = decode(3), decode(4)
    assert len(deep) - len(shallow) == launches
    assert len(set(deep)) == len(set(shallow))
