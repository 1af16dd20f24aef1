"""Pre-quantized safetensors on a GPU, whose back ends know nothing of them."""

import pytest

from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.prequantized import LINEAR, MIXED_MLX, Fp8, Gptq, quantize

MODELS = {
    "mlx": MIXED_MLX,
    "gptq": dict.fromkeys(LINEAR, Gptq(4, 32, desc_act=True)),
    "fp8": dict.fromkeys(LINEAR, Fp8((32, 64))),
}


@pytest.mark.parametrize("name", MODELS)
def test_logits_match_the_reference(cuda, tmp_path, name):
    config = {"hidden_size": 128, "head_dim": 16, "tie_word_embeddings": True}
    cuda.check(quantize(tiny_checkpoint(tmp_path, num_hidden_layers=1, **config), MODELS[name]))
