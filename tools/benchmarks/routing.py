"""Makes a random Gemma 4 route as the published 26B-A4B is reported to.

There, 16 slots a layer hit about 66% of the time and 32 about 85%. Random routers choose evenly,
and have no bias. So the first block of every embedding is the same, no layer writes to those
channels, and each router reads from them how popular its experts are.
"""

import gguf
import numpy as np
from numpy.typing import NDArray

from tools.benchmarks import make_model
from tools.benchmarks.shapes import Shape

# An expert's logit is unit noise, less SKEW * log(2 + its rank).
SKEW = 0.85
# What a layer adds to the residual, as a share of its size. The first sets how well one layer's
# residual predicts the next one's routing. Random attention adds the same to every token.
FEED_FORWARD_SHARE, ATTENTION_SHARE = 0.45, 0.02
DISTINCT_EMBEDDINGS = 4099


def skewed_tensors(recipe: str, shape: Shape) -> dict[str, NDArray[np.uint8]]:
    """For `make_model.write_model`."""
    kind = make_model.head_type(recipe)
    fixed = make_model.TYPES[kind].weights
    random = np.random.default_rng(0)
    blocks = make_model.random_blocks(kind)
    table = blocks[random.integers(len(blocks), size=(DISTINCT_EMBEDDINGS, shape.hidden // fixed))]
    table[:, 0] = blocks[0]
    constant = gguf.quants.dequantize(blocks[0], gguf.GGMLQuantizationType[kind.upper()])
    free = np.arange(shape.hidden) >= fixed

    tensors = {"token_embd": table}
    size = make_model.DEVIATION  # Of the free channels, before the embedding's scale.
    for layer in range(shape.layers):
        rms = np.sqrt((constant @ constant + free.sum() * size**2) / shape.hidden)
        noise = random.standard_normal((shape.experts, shape.hidden)) * free
        router = noise / (size * np.sqrt(free.sum()))
        bias = -SKEW * np.log(2 + random.permutation(shape.experts))
        router[:, :fixed] = np.outer(bias - bias.mean(), constant) / (constant @ constant)
        scale = np.sqrt(shape.hidden)
        values = {
            "ffn_gate_inp": router * rms * scale,
            "post_attention_norm": free * (ATTENTION_SHARE * size * scale),
            "post_ffw_norm": free * (FEED_FORWARD_SHARE * size * scale),
        }
        for name, value in values.items():
            tensors[f"blk.{layer}.{name}"] = value.astype(np.float32).view(np.uint8)
        size *= np.hypot(1, FEED_FORWARD_SHARE)
    return tensors
