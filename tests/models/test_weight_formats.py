"""Every weight format on every target, against transformers on the decoded weights."""

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type

from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.helpers.gguf_files import write_gguf
from tests.models.oracle import (
    Subject,
    assert_same_bits,
    every_path,
    every_target,
    plain_and_tuned,
)
from tools.benchmarks import make_model
from tools.benchmarks.shapes import SHAPES

FORMATS = ["f32", "f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k"]
# Rows of one and of two K-type blocks, and a head that fills no tile.
WIDE = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 331}
# Siblings that would be merged differ, and those that share activations need different kinds.
MIXED = {
    "token_embd": "q5_k",
    "attn_q": "q4_k",
    "attn_k": "f16",
    "attn_v": "q6_k",
    "attn_output": "bf16",
    "ffn_gate": "q4_0",
    "ffn_up": "q5_k",
    "ffn_down": "q5_0",
    "output": "q8_0",
}


@pytest.fixture(scope="module", params=FORMATS)
def uniform(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / "model"
    return Subject.gguf(tiny_checkpoint(folder, tie_word_embeddings=True, **WIDE), request.param)


@every_path
def test_format_matches_the_reference(lathe, uniform, options):
    uniform.check(lathe, *options)


@every_target
@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind.startswith("q")])
def test_integer_dot_products_are_exact(lathe, tmp_path, kind, options):
    """Activations that int8 holds exactly leave only f32 rounding, where one wrong bit shows.

    The layer adds nothing, so the head sees the embedding: integers up to ±127, and a scale.
    """
    folder = tiny_checkpoint(tmp_path / "model", num_hidden_layers=1, **WIDE)
    with edited_tensors(folder) as tensors:
        embedding = tensors["model.embed_tokens.weight"]
        embedding.mul_(1000).round_().clamp_(-127, 127)[:, ::16] = 127
        tensors["model.norm.weight"] = 2.0 ** (torch.arange(256) // 32 % 3)
        tensors["model.layers.0.self_attn.o_proj.weight"].zero_()
        tensors["model.layers.0.mlp.down_proj.weight"].zero_()
    subject = Subject.gguf(folder, lambda name: kind if name == "output.weight" else "f32")
    subject.check(lathe, *options)


def test_native_instructions_equal_their_portable_definitions(lathe, uniform):
    arguments = uniform.path, uniform.tokens(), "--prompt-tokens", 70
    assert_same_bits(lathe.logits(*arguments), lathe.logits(*arguments, "--emulate"))


@every_path
def test_formats_mix_in_a_layer(lathe, tmp_path, options):
    folder = tiny_checkpoint(tmp_path / "model", **WIDE)
    Subject.gguf(folder, lambda name: MIXED[name.split(".")[-2]]).check(lathe, *options)


@every_path
@pytest.mark.parametrize(
    "kinds",
    [
        "iq4_xs q4_1 q5_1 q2_k q3_k iq4_nl mxfp4 tq1_0 tq2_0",
        "iq3_s iq2_xxs iq2_xs iq2_s iq3_xxs iq1_s iq1_m nvfp4 iq3_s",
    ],
    ids=["tables", "codebooks"],
)
def test_the_rarer_formats_mix_in_a_layer(lathe, tmp_path, kinds, options):
    folder = tiny_checkpoint(tmp_path / "model", num_hidden_layers=1, **WIDE)
    by_part = dict(zip(MIXED, kinds.split(), strict=True))
    Subject.gguf(folder, lambda name: by_part[name.split(".")[-2]]).check(lathe, *options)


@plain_and_tuned
@pytest.mark.parametrize(("kind", "levels"), [("q1_0", [-1, 1]), ("q2_0", [-1, 0, 1, 2])])
def test_the_narrowest_formats_equal_their_weights_in_q8_0(
    lathe, tmp_path, monkeypatch, kind, levels, options
):
    """The gguf package cannot decode these, but Q8_0 holds the same codes and scales."""
    make_model.write_model(tmp_path / "narrow.gguf", kind, SHAPES["tiny"])
    blocks_of = make_model.random_blocks
    blocks = blocks_of(kind)
    shifts = np.arange(0, 8, len(levels) // 2, dtype=np.uint8)
    codes = np.int8(levels)[blocks[:, 2:, None] >> shifts & len(levels) - 1]
    codes = codes.reshape(len(blocks), -1, 32).view(np.uint8)
    scales = blocks[:, None, :2].repeat(codes.shape[1], axis=1)
    wide = np.concatenate([scales, codes], axis=2).reshape(len(blocks), -1)
    as_q8_0 = make_model.Type(Type.Q8_0, codes[0].size, wide[0].size)
    monkeypatch.setitem(make_model.TYPES, kind, as_q8_0)
    monkeypatch.setattr(make_model, "random_blocks", lambda k: wide if k == kind else blocks_of(k))
    make_model.write_model(tmp_path / "wide.gguf", kind, SHAPES["tiny"])
    arguments = range(40), "--prompt-tokens", 30, *options
    assert_same_bits(
        lathe.logits(tmp_path / "narrow.gguf", *arguments),
        lathe.logits(tmp_path / "wide.gguf", *arguments),
    )


@plain_and_tuned
def test_a_companion_scale_multiplies_its_matrix(lathe, tmp_path, options):
    folder = tiny_checkpoint(
        tmp_path / "model", intermediate_size=128, attention_bias=True, tie_word_embeddings=True
    )
    subject = Subject.gguf(folder, "nvfp4")
    scales = {"token_embd": 1.5, "blk.0.attn_k": 0.7, "blk.1.attn_v": 3, "blk.1.ffn_down": 0.3}
    extra = [(f"{name}.scale", np.float32([scale])) for name, scale in scales.items()]
    extra.append(("blk.0.attn_k.input_scale", np.float32([9])))
    write_gguf(folder, subject.path, "nvfp4", extra)
    body = subject.model.model
    first, second = body.layers
    modules = (
        body.embed_tokens,
        first.self_attn.k_proj,
        second.self_attn.v_proj,
        second.mlp.down_proj,
    )
    for module, scale in zip(modules, scales.values(), strict=True):
        module.weight.data *= scale
    subject.check(lathe, *options)


def test_formats_differ_between_layers(lathe, tmp_path):
    folder = tiny_checkpoint(tmp_path / "model", num_hidden_layers=3)
    Subject.gguf(folder, lambda name: "q4_0" if "blk.1." in name else "q8_0").check(lathe)


@every_target
def test_plain_kernels_run_on_every_target(lathe, tmp_path, options):
    Subject.gguf(tiny_checkpoint(tmp_path / "model"), "q4_0").check(lathe, "-O0", *options)


@plain_and_tuned
@pytest.mark.parametrize(("dtype", "kind"), [(torch.half, Type.F16), (torch.bfloat16, Type.BF16)])
def test_half_precision_safetensors(lathe, tmp_path, dtype, kind, options):
    """Unlike in GGUF, the norms and the biases are in half precision too."""
    folder = tiny_checkpoint(tmp_path, dtype=dtype, attention_bias=True)
    model = reference.load_model(folder)
    Subject(folder, model, dict.fromkeys(model.state_dict(), kind)).check(lathe, *options)


@every_target
@pytest.mark.parametrize("kind", ["q8_0", "q6_k"])
def test_largest_codes_do_not_saturate_the_dot_products(lathe, tmp_path, kind, options):
    """The first layer multiplies activations that are all ±127 by weights at their extremes."""
    folder = tiny_checkpoint(tmp_path / "model", num_hidden_layers=1, **WIDE)
    with edited_tensors(folder) as tensors:
        for name in "model.embed_tokens.weight", "model.layers.0.self_attn.v_proj.weight":
            tensors[name] = tensors[name].sign() / 16
            tensors[name][:, :64] = tensors[name][:, :1]
        tensors["model.layers.0.input_layernorm.weight"].fill_(1)
    Subject.gguf(folder, kind).check(lathe, *options)


@plain_and_tuned
@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_quantize_equals_quantizing_beforehand(lathe, tmp_path, kind, options):
    """The rows of ffn_down are 80 wide, which is no number of blocks, so it stays as it is."""
    folder = tiny_checkpoint(tmp_path / "model", intermediate_size=80)
    with edited_tensors(folder) as tensors:
        tensors["lm_head.weight"][3] = 0  # Blocks with no scale.
    original = write_gguf(folder, tmp_path / "original.gguf")
    quantized = Subject.gguf(folder, lambda name: "f32" if "ffn_down" in name else kind)
    assert_same_bits(
        lathe.logits(original, quantized.tokens(), "--quantize", kind, *options),
        lathe.logits(quantized.path, quantized.tokens(), *options),
    )
