"""A checkpoint whose tensors disagree with its configuration is refused, by the tensor's name."""

import pytest
import torch

from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.helpers.gguf_files import write_gguf

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def folder(tmp_path):
    return tiny_checkpoint(tmp_path / "model")


def refusal(lathe, model):
    """The message, which must be one line that leaves no output behind."""
    output = model.with_name("out.lathe")
    message = lathe.error("compile", model, "-o", output)
    assert len(message.splitlines()) == 1, message
    assert not list(output.parent.glob("*out.lathe*"))
    return message


@pytest.mark.parametrize(
    ("name", "in_gguf"),
    [
        (UP, "blk.1.ffn_up.weight"),
        ("model.norm.weight", "output_norm.weight"),
        ("lm_head.weight", "output.weight"),
    ],
)
def test_missing_tensor(lathe, folder, name, in_gguf):
    with edited_tensors(folder) as tensors:
        del tensors[name]
    message = refusal(lathe, folder)
    assert name in message or in_gguf in message


@pytest.mark.parametrize("shape", [(95, 64), (96, 32), (64, 96), (96 * 64,), (2, 96, 64)])
def test_misshapen_matrix(lathe, folder, shape):
    with edited_tensors(folder) as tensors:
        tensors[UP] = torch.zeros(shape)
    message = refusal(lathe, folder)
    assert UP in message
    assert all(str(size) in message for size in (*shape, 96, 64))


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.input_layernorm.weight",
        "model.layers.0.self_attn.k_proj.weight",
        "model.embed_tokens.weight",
    ],
)
def test_tensor_with_rows_missing(lathe, folder, name):
    with edited_tensors(folder) as tensors:
        tensors[name] = tensors[name][:-16].clone()
    assert name in refusal(lathe, folder)


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.self_attn.q_norm.weight",
        "model.layers.2.input_layernorm.weight",
        "model.layers.0.mystery",
    ],
)
def test_unexplained_tensor(lathe, folder, name):
    with edited_tensors(folder) as tensors:
        tensors[name] = torch.ones(64)
    assert name in refusal(lathe, folder)


def test_gguf_with_a_missing_tensor(lathe, folder):
    with edited_tensors(folder) as tensors:
        del tensors[UP]
    assert "blk.1.ffn_up.weight" in refusal(lathe, write_gguf(folder, folder / "model.gguf"))


def test_gguf_with_an_unexplained_tensor(lathe, folder):
    with edited_tensors(folder) as tensors:
        tensors["model.layers.0.mlp.gate.weight"] = torch.ones(2, 64)  # A router, with no experts.
    assert "blk.0.ffn_gate_inp.weight" in refusal(lathe, write_gguf(folder, folder / "model.gguf"))
