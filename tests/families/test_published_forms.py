"""What published checkpoints have and transformers' tiny ones lack: MLX's layouts, 1-bit weights,
and activations beyond the range of f16."""

import re
import shutil

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type

from tests.families.subjects import CPU, assert_within_1e4, each, save_family
from tests.families.table import QWEN35, SLOW_DECAY, Family
from tests.helpers import gguf_files, reference
from tests.helpers.checkpoints import edited_tensors, random_tokens
from tests.helpers.prequantized import Mlx, edit_config
from tests.models.oracle import Subject

TOKENS, PROMPT = random_tokens(24), 19
SPLIT = "--prompt-tokens", PROMPT


def stack_as_mlx(tensors, config):
    """Stacks each layer's experts, with gate and up apart, and splits kv_b_proj by head."""
    for name in [name for name in tensors if re.search(r"experts\.0\.", name)]:
        names = [name.replace("experts.0", f"experts.{i}") for i in range(64)]
        stack = torch.stack([tensors.pop(name) for name in names if name in tensors])
        tensors[name.replace("experts.0", "switch_mlp")] = stack
    for name in [name for name in tensors if name.endswith("experts.gate_up_proj")]:
        module = name.removesuffix("gate_up_proj")
        stacks = *tensors.pop(name).chunk(2, 1), tensors.pop(f"{module}down_proj")
        for matrix, stack in zip(("gate", "up", "down"), stacks, strict=True):
            tensors[f"{module}switch_glu.{matrix}_proj.weight"] = stack.contiguous()
    for name in [name for name in tensors if "kv_b_proj" in name]:
        heads = tensors.pop(name).unflatten(0, (config.num_attention_heads, -1))
        keys, values = heads.split([config.qk_nope_head_dim, config.v_head_dim], 1)
        tensors[name.replace("kv_b_proj", "embed_q")] = keys.mT.contiguous()
        tensors[name.replace("kv_b_proj", "unembed_out")] = values.contiguous()


@each(["qwen35_moe", "gemma4_moe", "glm52"])
def test_mlx_quantizes_routers_and_whole_stacks(lathe, cuda, case, tmp_path):
    packed, plain = (shutil.copytree(case.path, tmp_path / name) for name in ["packed", "plain"])
    scheme = Mlx(8, 32)
    with edited_tensors(packed) as tensors, edited_tensors(plain) as decoded:
        for each_form in tensors, decoded:
            stack_as_mlx(each_form, case.model.config)
        for name in [name for name, x in tensors.items() if x.ndim > 1 and "conv1d" not in name]:
            shape = tensors[name].shape
            parts, values = scheme.pack(tensors.pop(name).flatten(0, -2))
            decoded[name] = values.view(shape)
            for part, x in parts.items():
                tensors[name.removesuffix("weight") + part] = x.reshape(*shape[:-1], -1)
    edit_config(packed, scheme.config)
    tokens, split = case.tokens(9), ("--prompt-tokens", 7)
    expected = lathe.logits(plain, tokens, "-O0")
    assert_within_1e4(lathe.logits(packed, tokens, "-O0"), expected)
    # 8-bit weights and activations each cost about 1%, and a misread matrix far more than 10%.
    for actual in (
        expected,
        lathe.logits(packed, tokens, *split),
        cuda.rows(packed, tokens, prompt=7),
    ):
        assert np.linalg.norm(actual - case.exact[:9]) < 0.1 * np.linalg.norm(case.exact[:9])


class OneBit:
    """A Qwen3.5 whose matrices are plus or minus a scale for each 128 columns."""

    def __init__(self, folder):
        sizes = {"hidden_size": 128, "intermediate_size": 256, "linear_value_head_dim": 128}
        self.folder = save_family(Family("qwen3_5_text", QWEN35 | sizes, SLOW_DECAY), folder)
        with edited_tensors(folder) as tensors:
            for name in [name for name, x in tensors.items() if x.ndim == 2]:
                groups = tensors[name].unflatten(1, (-1, 128))
                scales = groups.abs().mean(2, keepdim=True).half().float()
                tensors[name] = torch.where(groups > 0, scales, -scales).flatten(1)
        self.model = reference.load_model(folder)
        self.matrices = [name for name, x in reference.weights(self.model).items() if x.ndim == 2]

    def mlx(self, folder):
        shutil.copytree(self.folder, folder)
        scheme = Mlx(1, 128)
        with edited_tensors(folder) as tensors:
            for name, x in list(tensors.items()):
                if x.ndim == 2:
                    parts, decoded = scheme.pack(tensors.pop(name))
                    assert torch.equal(decoded, x)
                    tensors |= {name.removesuffix("weight") + k: v for k, v in parts.items()}
                elif "conv1d" in name:
                    tensors[name] = x.mT.contiguous()
                elif name.endswith("norm.weight") and "linear_attn" not in name:
                    tensors[name] = x + 1
        edit_config(folder, scheme.config)
        return folder

    def gguf(self, path):
        gguf_files.write_gguf(self.folder, path, "q1_0")
        assert Type.Q1_0 in {tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}
        return path


@pytest.mark.parametrize("form", [OneBit.mlx, OneBit.gguf], ids=["MLX", "Q1_0"])
def test_a_1_bit_qwen35(lathe, cuda, tmp_path, form):
    source = OneBit(tmp_path / "floats")
    path = form(source, tmp_path / "model")
    subject = Subject(path, source.model, dict.fromkeys(source.matrices, Type.Q8_0))
    exact = reference.logits(subject.model, TOKENS)
    assert_within_1e4(lathe.logits(path, TOKENS, *SPLIT, "-O0"), exact)
    CPU.check(subject, TOKENS, lathe.logits(path, TOKENS, *SPLIT), PROMPT)
    cuda.check(subject, prompt=PROMPT, count=len(TOKENS))


@pytest.mark.parametrize("formats", ["f16", "q8_0"])
def test_activations_beyond_f16(lathe, cuda, cases, tmp_path, formats):
    """Gemma's pass 65504. A norm follows each feed-forward, so a power of two changes little."""
    case = cases["gemma4_moe"]
    loud = shutil.copytree(case.path, tmp_path / "loud")
    with edited_tensors(loud) as tensors:
        for name in [name for name in tensors if "pre_feedforward_layernorm" in name]:
            tensors[name] *= 2**17
    subject = Subject.gguf(loud, formats)
    tokens = case.tokens(9)
    exact = reference.logits(subject.model, tokens)
    assert_within_1e4(lathe.logits(subject.path, tokens, "-O0"), exact)
    for actual in lathe.logits(subject.path, tokens), cuda.rows(subject.path, tokens, prompt=7):
        assert np.linalg.norm(actual - exact) < 0.1 * np.linalg.norm(exact)
