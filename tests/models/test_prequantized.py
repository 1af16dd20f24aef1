"""MLX, GPTQ, AWQ and FP8 safetensors, against the weights that their makers decode."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.helpers.cli import Lathe
from tests.helpers.prequantized import (
    LINEAR,
    MIXED_MLX,
    Awq,
    Fp8,
    Gptq,
    Mlx,
    edit_config,
    quantize,
)
from tests.models.oracle import TUNED, assert_same_bits, every_path, parametrize_options

ROWS, WIDTH = 288, 256  # The rows fill two of the loader's tiles, and part of a third.
BF16, F32 = torch.bfloat16, torch.float32
SCHEMES = {
    "mlx1_g128_f16": Mlx(1, 128),
    "mlx2_g32_bf16": Mlx(2, 32, BF16),
    "mlx3_g64_f32": Mlx(3, 64, F32),
    "mlx4_g64_f16": Mlx(4, 64),
    "mlx5_g128_bf16": Mlx(5, 128, BF16),
    "mlx6_g32_f16": Mlx(6, 32),
    "mlx7_g64_bf16": Mlx(7, 64, BF16),
    "mlx8_g32_f32": Mlx(8, 32, F32),
    "gptq2v2_g64_bf16": Gptq(2, 64, BF16, v2=True),
    "gptq3_g32_f16": Gptq(3, 96, desc_act=True),  # The last group is short.
    "gptq4_g128_f16": Gptq(4, -1),
    "gptq8_g64_f16": Gptq(8, 64),
    "awq4_g128_f16": Awq(),
    "fp8_g128_f32": Fp8(),
    "fp8_g32_bf16": Fp8((40, 96), BF16),
    "fp8_g64_e8m0": Fp8((64, 64), torch.float8_e8m0fnu),
    "fp8_g128_bf16": Fp8(None, BF16),
    "fp8_g128_f16": Fp8(None, torch.half, per_row=True),
}
MODELS = {
    "mlx": MIXED_MLX,
    "gptq": dict.fromkeys(LINEAR, Gptq(4, 32, desc_act=True)),
    "awq": dict.fromkeys(LINEAR, Awq(32)),
    "fp8": dict.fromkeys(LINEAR, Fp8((32, 64))),
}


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    """Token i reaches the head as the i-th unit vector, so its logits are the head's column i."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": 16, "vocab_size": ROWS, "head_dim": 8}
    folder = tmp_path_factory.mktemp("probe")
    tiny_checkpoint(folder, tokenizer=True, num_hidden_layers=1, **sizes)
    with edited_tensors(folder) as tensors:
        tensors["model.embed_tokens.weight"] = torch.eye(ROWS, WIDTH) * 2**15
        tensors["model.norm.weight"].fill_(WIDTH**-0.5)
        tensors["model.layers.0.self_attn.o_proj.weight"].zero_()
        tensors["model.layers.0.mlp.down_proj.weight"].zero_()
    return folder


def assert_decoded(logits, weights):
    """Allows a few f32 roundings of the product and the offset, far less than a step of a code."""
    expected = weights.detach().numpy().T
    np.testing.assert_allclose(logits, expected, rtol=0, atol=2**-21 * np.abs(expected).max())


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    config = {"hidden_size": 128, "tie_word_embeddings": True, "attention_bias": True}
    tiny_checkpoint(folder, tokenizer=True, head_dim=16, **config)
    return quantize(folder, MODELS[request.param])


@pytest.mark.parametrize("name", SCHEMES)
def test_weights_equal_the_makers(lathe, probe, tmp_path, name):
    subject = quantize(shutil.copytree(probe, tmp_path / "model"), {"lm_head": SCHEMES[name]})
    logits = lathe.logits(subject.path, list(range(WIDTH)), "--prompt-tokens", WIDTH // 2)
    assert_decoded(logits, subject.model.lm_head.weight)
    assert lathe.json("inspect", subject.path)["tensors"][name] == 1


@every_path
def test_every_fp8_code(lathe, probe, tmp_path, options):
    folder = quantize(shutil.copytree(probe, tmp_path / "model"), {"lm_head": Fp8(None)}).path
    codes = (torch.arange(ROWS)[:, None] + torch.arange(WIDTH)).to(torch.uint8)
    codes[codes % 128 == 127] = 0
    with edited_tensors(folder) as tensors:
        tensors["lm_head.weight"] = weights = codes.view(torch.float8_e4m3fn)
        tensors["lm_head.weight_scale"].fill_(1)
    logits = lathe.logits(folder, list(range(16)), "--prompt-tokens", 12, *options)
    np.testing.assert_array_equal(logits, weights.float().T[:16])
    with edited_tensors(folder) as tensors:
        tensors["lm_head.weight"].view(torch.uint8)[5, 7] = 0xFF
    output = "-o", tmp_path / "logits.npy"
    assert "NaN or infinite" in lathe.error("logits", folder, "--tokens", "1,2", *output, *options)


def test_a_matrix_of_several_slices(lathe, probe, tmp_path):
    """More than 16 MiB, packed, left unpacked, and streamed into an artifact."""
    copies, scheme = 230, Gptq(8, 64, desc_act=True)
    subject = quantize(shutil.copytree(probe, tmp_path / "model"), {"lm_head": scheme})
    with edited_tensors(subject.path) as tensors:
        for name in "lm_head.qweight", "lm_head.qzeros", "lm_head.scales":
            tensors[name] = tensors[name].repeat(1, copies)
        table = "model.embed_tokens.weight"
        tensors[table] = tensors[table].half().repeat(copies, 1)
    edit_config(subject.path, {"vocab_size": ROWS * copies})
    expected = subject.model.lm_head.weight[:, [0, 255]].repeat(copies, 1)
    lathe("compile", subject.path, "-o", tmp_path / "model.lathe", "-O0")
    for model, *options in [subject.path], [subject.path, "-O0"], [tmp_path / "model.lathe"]:
        assert_decoded(lathe.logits(model, [0, 255], *options), expected)


@parametrize_options({"O0": ("-O0",)} | {t: TUNED[t] for t in ("x86-64-v3", "x86-64-v4-vnni")})
def test_logits_match_the_reference(lathe, model, options):
    model.check(lathe, *options)


def test_phases_give_the_same_bits(lathe, model):
    arguments = model.path, model.tokens(23), *TUNED["x86-64-v4-vnni"]
    assert_same_bits(lathe.logits(*arguments), lathe.logits(*arguments, "--prompt-tokens", 3))


def test_matmuls_use_the_dot_instruction(lathe, model):
    text = lathe("inspect", model.path, "--stage", "asm", "--target", "x86-64-v4-vnni").stdout
    assert ("vdpbf16ps" if "fp8" in model.path.name else "vpdpbusd") in text


@pytest.mark.parametrize("stage", ["import", "plan"])
def test_ir_parses_back(lathe, bin_dir, model, stage):
    text = lathe("inspect", model.path, "--stage", stage).stdout
    assert Lathe(bin_dir / "lathe-opt")(stdin=text).stdout.rstrip() == text.rstrip()


@pytest.mark.parametrize("model", ["gptq"], indirect=True)
def test_matrices_in_one_order_share_a_launch(lathe, model):
    text = lathe("inspect", model.path, "--stage", "import").stdout
    assert text.count("graph.take_columns") == 2 * 4


def test_matrices_in_different_orders(lathe, tmp_path):
    schemes = {"q_proj": Gptq(4, 32, desc_act=True), "k_proj": Gptq(4, 32)}
    quantize(tiny_checkpoint(tmp_path, num_hidden_layers=1), schemes).check(lathe)


@pytest.mark.parametrize("model", ["gptq"], indirect=True)
def test_a_later_target_of_an_artifact(lathe, bin_dir, model, tmp_path):
    """The first target is for a GPU that is not here, so the second repacks its weights."""
    artifact = tmp_path / "model.lathe"
    lathe("compile", model.path, "-o", artifact, "--target=cuda:sm_80", "--target=x86-64-v3")
    expected = lathe.logits(model.path, model.tokens(), "--cpu", "x86-64-v3")
    assert_same_bits(Lathe(bin_dir / "lathe-run").logits(artifact, model.tokens()), expected)


@pytest.mark.parametrize("model", ["awq"], indirect=True)
def test_a_matrix_in_several_shards(lathe, model, tmp_path):
    folder = shutil.copytree(model.path, tmp_path / "model")
    tensors = load_file(model.path / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: name.split(".")[-1] + ".safetensors" for name in tensors}
    for shard in set(shards.values()):
        save_file({n: x for n, x in tensors.items() if shards[n] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_same_bits(lathe.logits(folder, model.tokens()), lathe.logits(model.path, model.tokens()))


def test_quantize_equals_quantizing_the_decoded_weights(lathe, probe, tmp_path):
    subject = quantize(shutil.copytree(probe, tmp_path / "model"), {"lm_head": Gptq(8, 64)})
    subject.model.save_pretrained(tmp_path / "decoded")
    arguments = list(range(WIDTH)), "--quantize", "q4_0", "-O0"
    assert_same_bits(
        lathe.logits(subject.path, *arguments), lathe.logits(tmp_path / "decoded", *arguments)
    )


def test_a_quantized_head_that_repeats_the_embedding_is_tied(lathe, probe, tmp_path):
    folder = shutil.copytree(probe, tmp_path / "model")
    with edited_tensors(folder) as tensors:
        tensors["model.embed_tokens.weight"] = tensors["lm_head.weight"].clone()
    quantize(folder, {"embed_tokens": Mlx(), "lm_head": Mlx()})
    edit_config(folder, {"tie_word_embeddings": True})
    assert lathe.json("inspect", folder)["tied_head"]
    with edited_tensors(folder) as tensors:
        tensors["lm_head.biases"][-1, -1] += 1
    assert not lathe.json("inspect", folder)["tied_head"]


@pytest.mark.parametrize(
    ("scheme", "settings", "words"),
    [
        (Gptq(), {"quant_method": "bitsandbytes"}, "'bitsandbytes', but lathe supports only gptq"),
        (Gptq(), {"quant_method": "compressed-tensors"}, "'compressed-tensors'"),
        (Gptq(), {"quant_method": None, "bits": None, "quant_algo": "NVFP4"}, "no quant_method"),
        (Gptq(), {"checkpoint_format": "marlin"}, "'marlin'"),
        (Gptq(), {"is_marlin_format": True}, "is_marlin_format"),
        (Gptq(), {"dynamic": {"+:.*": {"bits": 8}}}, "settings per module"),
        (Gptq(), {"bits": 5}, "is 5, but lathe supports only 2, 3, 4, 8"),
        (Gptq(), {"group_size": 16}, "is 16, but it must be -1 or a multiple of 32"),
        (
            Gptq(),
            {"group_size": 64},
            "'lm_head.scales' of shape [2, 288] should have the shape [4,",
        ),
        (Gptq(), {"bits": 3}, "does not hold rows of a multiple of 32 codes of 3 bits"),
        (Gptq(), None, "has no quantization_config"),
        (Awq(), {"version": "gemv"}, "'gemv'"),
        (Awq(), {"backend": "llm-awq"}, "'llm-awq'"),
        (Awq(), {"zero_point": False}, "zero_point"),
        (Awq(), {"quant_method": "gptq"}, "should have the shape"),
        (Mlx(), {"mode": "nvfp4"}, "'nvfp4'"),
        (Mlx(), {"lm_head": {"mode": "nvfp4"}}, "'quantization.lm_head.mode' is 'nvfp4'"),
        (Mlx(), {"bits": 9}, "is 9"),
        (Mlx(), {"bits": 8}, "'lm_head.scales' of shape [288, 4] should have the shape [288, 2]"),
        (Fp8(), {"fmt": "e5m2"}, "'e5m2'"),
        (Fp8(), {"weight_block_size": [128, 0]}, "weight_block_size"),
        (Fp8(), {"weight_block_size": None}, "should have the shape [1, 1]"),
    ],
)
def test_refused_settings(lathe, probe, tmp_path, scheme, settings, words):
    folder = quantize(shutil.copytree(probe, tmp_path / "model"), {"lm_head": scheme}).path
    ((key, original),) = scheme.config.items()
    edit_config(folder, {key: settings and original | settings})
    assert words in lathe.error("inspect", folder)


@pytest.mark.parametrize(
    ("scheme", "part", "change", "words"),
    [
        (Mlx(), "biases", None, "comes without 'lm_head.biases'"),
        (Mlx(), "biases", torch.Tensor.float, "has the type 'F32', where lathe supports F16"),
        (Mlx(), "weight", lambda x: x[None, None], "is no matrix"),
        (Mlx(), "weight", lambda x: x[:0], "is empty"),
        (Gptq(), "qzeros", lambda x: x[:, 1:], "should have the shape [2, 36]"),
        (Gptq(), "qweight", lambda x: x.view(torch.int16), "has the type 'I16'"),
        (Gptq(), "g_idx", lambda x: x - 1, "does not share the columns among groups of 128"),
        (Gptq(), "g_idx", lambda x: x + 1, "does not share the columns"),
        (Gptq(), "g_idx", lambda x: x * 0, "does not share the columns"),
        (Fp8(), "weight_scale_inv", None, "comes without 'lm_head.weight_scale_inv'"),
        (Fp8(), "weight", lambda x: x.view(torch.float8_e5m2), "type 'F8_E5M2'"),
    ],
)
def test_damaged_tensors(lathe, probe, tmp_path, scheme, part, change, words):
    folder = quantize(shutil.copytree(probe, tmp_path / "model"), {"lm_head": scheme}).path
    with edited_tensors(folder) as tensors:
        tensor = tensors.pop(f"lm_head.{part}")
        if change:
            tensors[f"lm_head.{part}"] = change(tensor).contiguous()
    assert words in lathe.error("inspect", folder)
