"""Values that overflow a careless kernel, and values that no kernel can mend."""

import numpy as np
import pytest

from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.helpers.gguf_files import write_gguf
from tests.models.oracle import Subject, every_path, every_target, plain_and_tuned


def scaled_checkpoint(folder, suffix, factor, **config):
    with edited_tensors(tiny_checkpoint(folder, **config)) as tensors:
        chosen = [tensor for name, tensor in tensors.items() if name.endswith(f"{suffix}.weight")]
        assert chosen
        for tensor in chosen:
            tensor *= factor
    return folder


@every_path
@pytest.mark.parametrize("kind", ["f16", "q4_k"])
def test_activations_past_the_range_of_f16(lathe, tmp_path, kind, options):
    """The FFN's products and the residual pass 10^7, so even their int8 scales overflow f16."""
    sizes = {"hidden_size": 256, "intermediate_size": 256}
    folder = scaled_checkpoint(tmp_path / "model", "post_attention_layernorm", 4096, **sizes)
    Subject.gguf(folder, kind).check(lathe, *options)


@every_target
def test_values_past_the_range_of_the_cache_name_the_remedy(lathe, tmp_path, options):
    folder = scaled_checkpoint(tmp_path, "v_proj", 1e6)
    assert "--kv f32" in lathe.error("run", folder, "--tokens", "3,4,5", *options)
    Subject.safetensors(folder).check(lathe, "--kv", "f32", *options)


@every_path
def test_scores_past_the_range_of_exp(lathe, tmp_path, options):
    """Scores of a few hundred overflow a softmax that does not subtract their maximum."""
    folder = scaled_checkpoint(tmp_path, "q_proj", 64, num_hidden_layers=1)
    Subject.safetensors(folder).check(lathe, *options)


@every_target
def test_activations_that_are_all_zero(lathe, tmp_path, options):
    folder = scaled_checkpoint(tmp_path / "model", "up_proj", 0)
    Subject.gguf(folder, "q8_0").check(lathe, *options)


def check_nan_is_reported(lathe, model, folder, *options):
    output = folder / "logits.npy"
    for command in ("logits", "-o", output), ("run", "-n", 2):
        assert "NaN" in lathe.error(command[0], model, "--tokens", "3,4,5", *command[1:], *options)
    assert not list(folder.glob("*logits.npy*"))


@plain_and_tuned
@pytest.mark.parametrize("matrix", ["self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj"])
def test_nan_weight_is_an_error(lathe, tmp_path, matrix, options):
    """Neither the cast to the f16 cache, nor a maximum, nor exp may swallow it."""
    with edited_tensors(tiny_checkpoint(tmp_path)) as tensors:
        tensors[f"model.layers.0.{matrix}.weight"][1, 2] = np.nan
    check_nan_is_reported(lathe, tmp_path, tmp_path, *options)


@every_target
def test_nan_survives_rounding_to_int8(lathe, tmp_path, options):
    with edited_tensors(tiny_checkpoint(tmp_path)) as tensors:
        tensors["model.layers.0.post_attention_layernorm.weight"][7] = np.nan
    model = write_gguf(tmp_path, tmp_path / "model.gguf", "q8_0")
    check_nan_is_reported(lathe, model, tmp_path, *options)


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
@pytest.mark.parametrize("value", [np.inf, np.nan, 1e8])
def test_quantizing_does_not_hide_a_weight_that_its_scale_cannot_hold(lathe, tmp_path, kind, value):
    with edited_tensors(tiny_checkpoint(tmp_path)) as tensors:
        tensors["model.layers.0.mlp.up_proj.weight"][1, 2] = value
    check_nan_is_reported(lathe, tmp_path, tmp_path, "--quantize", kind)
