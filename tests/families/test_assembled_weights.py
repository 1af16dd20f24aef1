"""Stacked and transposed weights on their way through the loader, against plain ones."""

import shutil

import pytest
import torch

from tests.families.subjects import assert_within_1e4
from tests.helpers.checkpoints import edited_tensors
from tests.helpers.prequantized import Fp8, Gptq, Mlx, edit_config
from tests.models.oracle import assert_same_bits


@pytest.mark.parametrize(
    "scheme", [Mlx(4, 32), Gptq(4, 32), Fp8((32, 32))], ids=["mlx", "gptq", "fp8"]
)
def test_prequantized_experts_and_latent_keys(lathe, cuda, cases, tmp_path, scheme):
    case = cases["deepseek_v3"]
    packed, plain = (shutil.copytree(case.path, tmp_path / name) for name in ["packed", "plain"])
    with edited_tensors(packed) as tensors, edited_tensors(plain) as decoded:
        for name in [name for name in tensors if ".experts." in name or "kv_b_proj" in name]:
            parts, decoded[name] = scheme.pack(tensors.pop(name))
            tensors |= {name.replace("weight", part): x.contiguous() for part, x in parts.items()}
    edit_config(packed, scheme.config)
    tokens = case.tokens(9)
    expected = lathe.logits(plain, tokens, "-O0")
    assert_within_1e4(lathe.logits(packed, tokens, "-O0"), expected)
    if isinstance(scheme, Gptq):
        assert_within_1e4(cuda.logits(packed, tokens, "-O0", *cuda.options), expected)


def test_a_stack_of_several_slices(lathe, cases, tmp_path):
    """Each stack is over 16 MiB, and its matrices end within the loader's slices and tiles."""
    case, width = cases["mixtral"], 20011
    experts, hidden = case.model.config.num_local_experts, case.model.config.hidden_size
    assert experts * width * hidden * 4 > 16 << 20
    apart, fused = (shutil.copytree(case.path, tmp_path / name) for name in ["apart", "fused"])
    random = torch.Generator().manual_seed(0)
    gate_up = torch.randn(experts, 2 * width, hidden, generator=random) / hidden**0.5
    down = torch.randn(experts, hidden, width, generator=random) / width**0.5
    stacks = {"w1": gate_up[:, :width], "w3": gate_up[:, width:], "w2": down}
    with edited_tensors(apart) as each, edited_tensors(fused) as whole:
        for name in [name for name in each if ".layers.0." not in name and ".layers." in name]:
            del each[name], whole[name]
        module = "model.layers.0.block_sparse_moe.experts"
        for matrix, stack in stacks.items():
            for expert in range(experts):
                name = f"{module}.{expert}.{matrix}.weight"
                each[name] = stack[expert].clone()
                del whole[name]
        whole |= {f"{module}.gate_up_proj": gate_up, f"{module}.down_proj": down}
    for folder in apart, fused:
        edit_config(folder, {"intermediate_size": width, "num_hidden_layers": 1})
    tokens = case.tokens(16)
    expected = lathe.logits(fused, tokens)
    assert_same_bits(lathe.logits(apart, tokens), expected)
    lathe("compile", apart, "-o", tmp_path / "model.lathe")
    assert_same_bits(lathe.logits(tmp_path / "model.lathe", tokens), expected)
