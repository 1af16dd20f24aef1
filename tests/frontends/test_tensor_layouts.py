"""Tensors that are stacked, split or transposed at load, against the same moves in NumPy."""

import gguf
import mlx.core as mx
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.frontends.model_files import write_folder, write_gguf
from tests.helpers.prequantized import Awq, Fp8, Gptq, Mlx

E, F, D = 3, 160, 64
LAYER = "model.layers.0."
MIXTRAL = {"model_type": "mixtral", "num_local_experts": E, "intermediate_size": F}
GPT2 = {"model_type": "gpt2", "num_key_value_heads": None}
QWEN35 = {"model_type": "qwen3_5_text", "head_dim": 16}
GATED = QWEN35 | {"full_attention_interval": 1}
DEEPSEEK = {"model_type": "deepseek_v3", "qk_nope_head_dim": 24, "v_head_dim": 40}
DEEPSEEK["kv_lora_rank"] = 192


class Bf16:
    config = {}

    def pack(self, matrix):
        return {"weight": matrix.bfloat16()}, matrix.bfloat16().float()


SCHEMES = [Bf16(), Mlx(3, 32), Gptq(4, 32), Awq(32), Fp8((48, 32)), Fp8(None)]
each_scheme = pytest.mark.parametrize("scheme", SCHEMES, ids=lambda s: type(s).__name__)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def module(name, parts):
    return {f"{name}.{part}": tensor for part, tensor in parts.items()}


def write(folder, tensors, config):
    tensors = {name: tensor.clone().contiguous() for name, tensor in tensors.items()}
    save_file(tensors, write_folder(folder, **config) / "model.safetensors")
    return folder


def assert_layer(driver, model, expected):
    tensors = driver.read("values", model)["tensors"]
    tensors.pop("token_embd.weight", None)
    assert set(tensors) == {f"blk.0.{name}" for name in expected}
    for name, values in expected.items():
        found = tensors[f"blk.0.{name}"]
        assert found["shape"] == list(values.shape)
        # A scale and an offset may be rounded together or apart.
        np.testing.assert_allclose(found["values"], np.ravel(values), rtol=0, atol=1e-6)


def experts(scheme, name="block_sparse_moe.experts.{}.w3"):
    tensors, matrices = {}, []
    for expert in range(E):
        parts, matrix = scheme.pack(noise(F, D, seed=expert))
        tensors |= module(LAYER + name.format(expert), parts)
        matrices.append(matrix)
    return tensors, torch.stack(matrices)


@each_scheme
def test_experts_are_stacked(driver, tmp_path, scheme):
    tensors, expected = experts(scheme)
    folder = write(tmp_path, tensors, MIXTRAL | scheme.config)
    assert_layer(driver, folder, {"ffn_up_exps.weight": expected})


@pytest.mark.parametrize("name", ["mlp.switch_mlp", "experts.switch_glu"])
def test_mlx_has_them_stacked(driver, tmp_path, name):
    parts, expected = Mlx(3, 32).pack(noise(E, F, D))
    tensors = module(f"{LAYER}{name}.gate_proj", parts)
    folder = write(tmp_path, tensors, MIXTRAL | Mlx(3, 32).config)
    assert_layer(driver, folder, {"ffn_gate_exps.weight": expected})


def test_gate_and_up_are_split(driver, tmp_path):
    fused = noise(E, 2 * F, D)
    folder = write(tmp_path, {LAYER + "mlp.experts.gate_up_proj": fused}, MIXTRAL)
    halves = {"ffn_gate_exps.weight": fused[:, :F], "ffn_up_exps.weight": fused[:, F:]}
    assert_layer(driver, folder, halves)


def q8_0(values):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(values.numpy(), kind)
    return (blocks, kind), gguf.dequantize(blocks, kind)


def test_experts_in_a_gguf_fused_or_one_by_one(driver, tmp_path):
    fused, expected = q8_0(noise(E, 2 * F, D))
    down = noise(E, D, F).numpy()
    tensors = {f"blk.0.ffn_down.{expert}.weight": down[expert] for expert in range(E)}
    tensors["blk.0.ffn_gate_up_exps.weight"] = fused
    keys = {"expert_count": E, "expert_used_count": 2, "feed_forward_length": F}
    path = write_gguf(tmp_path / "m.gguf", {f"llama.{k}": v for k, v in keys.items()}, tensors)
    halves = {"ffn_gate_exps.weight": expected[:, :F], "ffn_up_exps.weight": expected[:, F:]}
    assert_layer(driver, path, halves | {"ffn_down_exps.weight": down})


def mxfp4(values):
    words, scales = mx.quantize(mx.array(values.numpy()), mode="mxfp4")
    decoded = mx.dequantize(words, scales, mode="mxfp4").astype(mx.float32)
    return (torch.tensor(np.array(x)) for x in (words, scales, decoded))


@pytest.mark.parametrize("quantized", [False, True])
def test_gpt_oss_interleaves_and_transposes(driver, tmp_path, quantized):
    config = MIXTRAL | {"model_type": "gpt_oss", "num_experts_per_tok": 2}
    weights = {"gate_up_proj": noise(E, 2 * F, D), "down_proj": noise(E, D, F)}
    tensors = {"gate_up_proj_bias": noise(E, 2 * F).half(), "down_proj_bias": noise(E, D)}
    for name, matrix in weights.items():
        if quantized:
            config["quantization_config"] = {"quant_method": "mxfp4"}
            words, tensors[name + "_scales"], weights[name] = mxfp4(matrix)
            tensors[name + "_blocks"] = words.view(torch.uint8).unflatten(2, (-1, 16))
        else:
            tensors[name] = matrix.mT
    expected = {"ffn_down_exps.weight": weights["down_proj"]}
    expected["ffn_down_exps.bias"] = tensors["down_proj_bias"]
    for first, name in enumerate(["ffn_gate_exps", "ffn_up_exps"]):
        expected[name + ".weight"] = weights["gate_up_proj"][:, first::2]
        expected[name + ".bias"] = tensors["gate_up_proj_bias"][:, first::2]
    assert_layer(driver, write(tmp_path, module(LAYER + "mlp.experts", tensors), config), expected)


def test_mxfp4_from_mlx(driver, tmp_path):
    words, scales, expected = mxfp4(noise(E, F, D))
    tensors = module(LAYER + "mlp.experts.up_proj", {"weight": words, "scales": scales})
    folder = write(tmp_path, tensors, MIXTRAL | {"quantization": {"mode": "mxfp4"}})
    assert_layer(driver, folder, {"ffn_up_exps.weight": expected})


def test_gpt2_transposes_and_fuses(driver, tmp_path):
    weight, bias = noise(3 * D, D), noise(3 * D)
    tensors = {"c_attn.weight": weight.T, "c_attn.bias": bias, "bias": torch.ones(4, dtype=bool)}
    folder = write(tmp_path, module("transformer.h.0.attn", tensors), GPT2)
    expected = {f"attn_{name}.weight": x for name, x in zip("qkv", weight.chunk(3), strict=True)}
    expected |= {f"attn_{name}.bias": x for name, x in zip("qkv", bias.chunk(3), strict=True)}
    assert_layer(driver, folder, expected)


@each_scheme
def test_each_heads_gate_leaves_its_query(driver, tmp_path, scheme):
    parts, fused = scheme.pack(noise(4 * 2 * 16, D))
    folder = write(tmp_path, module(LAYER + "self_attn.q_proj", parts), GATED | scheme.config)
    query, gate = fused.reshape(4, 2, 16, D).transpose(0, 1).flatten(1, 2)
    assert_layer(driver, folder, {"attn_q.weight": query, "attn_gate.weight": gate})


def absorbed(fused):
    heads = fused.reshape(4, 24 + 40, 192)
    return {"attn_k_b.weight": heads[:, :24].swapaxes(1, 2), "attn_v_b.weight": heads[:, 24:]}


@each_scheme
def test_latent_keys_are_transposed(driver, tmp_path, scheme):
    parts, fused = scheme.pack(noise(4 * 64, 192))
    folder = write(tmp_path, module(LAYER + "self_attn.kv_b_proj", parts), DEEPSEEK | scheme.config)
    assert_layer(driver, folder, absorbed(fused))


def test_and_so_in_an_older_gguf(driver, tmp_path):
    stored, fused = q8_0(noise(4 * 64, 192))
    keys = {"kv_lora_rank": 192, "key_length": 32, "value_length": 40}
    keys = {f"deepseek2.attention.{key}": value for key, value in keys.items()}
    keys["deepseek2.rope.dimension_count"] = 8
    path = write_gguf(tmp_path / "m.gguf", keys, {"blk.0.attn_kv_b.weight": stored}, "deepseek2")
    assert_layer(driver, path, absorbed(fused))


@pytest.mark.parametrize(("shape", "zero_centred"), [((8, 1, 4), True), ((8, 4, 1), False)])
def test_the_taps_tell_whether_norms_hold_their_one(driver, tmp_path, shape, zero_centred):
    folder = write(tmp_path, {LAYER + "linear_attn.conv1d.weight": noise(*shape)}, QWEN35)
    assert_layer(driver, folder, {"ssm_conv1d.weight": noise(8, 4)})
    assert driver.read("checkpoint", folder)["config"]["zero_centred_norms"] == zero_centred


@pytest.mark.parametrize(
    ("config", "name", "kept"),
    [
        ({"model_type": "glm_moe_dsa", "index_topk_pattern": "FS"}, "indexer.wk", "indexer.attn_k"),
        (
            {
                "model_type": "gemma4_text",
                "layer_types": ["full_attention"] * 2,
                "num_kv_shared_layers": 1,
            },
            "k_proj",
            "attn_k",
        ),
    ],
)
def test_what_a_borrowing_layer_carries_is_dropped(driver, tmp_path, config, name, kept):
    tensors = {f"model.layers.{i}.self_attn.{name}.weight": noise(8, D) for i in range(2)}
    assert_layer(driver, write(tmp_path, tensors, config), {kept + ".weight": noise(8, D)})


def test_a_draft_layer_is_set_aside_though_no_key_counts_it(driver, tmp_path):
    tensors = {f"model.layers.{i}.enorm.weight": noise(D) for i in [2, 3]}
    checkpoint = driver.read("checkpoint", write(tmp_path, tensors, DEEPSEEK))
    assert list(checkpoint["tensors"]) == ["blk.3.nextn.enorm.weight"]
    assert checkpoint["notices"] == []


EXPERT = LAYER + "block_sparse_moe.experts.{}.w3.weight"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({EXPERT.format(0): None}, "w3.weight of expert 0 is missing"),
        ({EXPERT.format(1): None}, "w3.weight of expert 1 is missing"),
        ({EXPERT.format(1): noise(F, 32)}, "experts.1.w3.weight has the shape [160, 32]"),
        ({EXPERT.format(2): noise(F, D)}, "experts.2.w3.weight is f32"),
        ({LAYER + "mlp.experts.gate_up_proj": noise(E, 2 * F, D)}, "both give blk.0.ffn_up_exps"),
        ({LAYER + "mlp.experts.gate_up_proj": noise(E, D, 2 * F)}, "needs [3, 320, 64]"),
    ],
)
def test_refused_experts(driver, tmp_path, changes, words):
    tensors = {name: x for name, x in (experts(Bf16())[0] | changes).items() if x is not None}
    driver.refuses("checkpoint", write(tmp_path, tensors, MIXTRAL), tmp_path, words)


def test_experts_with_orders_of_their_own_are_refused(driver, tmp_path):
    scheme = Gptq(4, 32, desc_act=True)
    folder = write(tmp_path, experts(scheme)[0], MIXTRAL | scheme.config)
    driver.refuses("checkpoint", folder, "experts.0.w3.qweight", "desc_act")


@pytest.mark.parametrize(
    ("config", "name", "shape", "words"),
    [
        (GATED, "self_attn.q_proj", (D, D), "needs [128, 64]"),
        (DEEPSEEK, "self_attn.kv_b_proj", (256, 0), "needs [256, 192]"),
        (GPT2, "mlp.c_fc", (D,), "c_fc.weight is no matrix"),
        ({"model_type": "qwen2"}, "self_attn.q_proj", (D, D), "blk.0.attn_q.bias is missing"),
        ({"attention_bias": True}, "self_attn.v_proj", (32, D), "blk.0.attn_v.bias is missing"),
    ],
)
def test_refused_tensors(driver, tmp_path, config, name, shape, words):
    folder = write(tmp_path, {f"{LAYER}{name}.weight": noise(*shape)}, config)
    driver.refuses("checkpoint", folder, tmp_path, words)
