"""Writes a GGUF with the shapes of Llama 3.2 1B and random weights, for measuring speed.

Speed does not depend on the values, so the blocks are random bytes under sane scales.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

VOCABULARY, HIDDEN, FFN, LAYERS, HEADS, KV_HEADS, HEAD_SIZE = 128_256, 2048, 8192, 16, 32, 8, 64
CONTEXT = 131_072
RECIPES = {"q4_0": gguf.LlamaFileType.MOSTLY_Q4_0, "q4_k_m": gguf.LlamaFileType.MOSTLY_Q4_K_M}

# Each f16 scale's offset in its block, and a value that centres the weights with a deviation of
# about 0.02.
SCALES = {
    Type.Q4_0: {0: 4e-3},
    Type.Q4_K: {0: 8e-5, 2: 6e-4},
    Type.Q6_K: {208: 1.5e-5},
}


def matrices(recipe: str) -> Iterator[tuple[str, tuple[int, int], Type]]:
    """The name, shape and type of each matrix. The types are those that llama-quantize picks."""
    base = Type.Q4_0 if recipe == "q4_0" else Type.Q4_K
    yield "token_embd", (VOCABULARY, HIDDEN), Type.Q6_K
    eighth = LAYERS // 8
    for layer in range(LAYERS):
        favoured = layer < eighth or layer >= 7 * eighth or (layer - eighth) % 3 == 2
        sensitive = Type.Q6_K if recipe == "q4_k_m" and favoured else base
        yield f"blk.{layer}.attn_q", (HEADS * HEAD_SIZE, HIDDEN), base
        yield f"blk.{layer}.attn_k", (KV_HEADS * HEAD_SIZE, HIDDEN), base
        yield f"blk.{layer}.attn_v", (KV_HEADS * HEAD_SIZE, HIDDEN), sensitive
        yield f"blk.{layer}.attn_output", (HIDDEN, HEADS * HEAD_SIZE), base
        yield f"blk.{layer}.ffn_gate", (FFN, HIDDEN), base
        yield f"blk.{layer}.ffn_up", (FFN, HIDDEN), base
        yield f"blk.{layer}.ffn_down", (HIDDEN, FFN), sensitive


def random_matrix(
    random: np.random.Generator, shape: tuple[int, int], kind: Type
) -> NDArray[np.uint8]:
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = shape[0] * shape[1] // weights
    blocks = random.integers(256, size=(count, size), dtype=np.uint8)
    signs = random.choice(np.array([-1, 1], np.float16), (count, 1))  # Cancels the codes' bias.
    for offset, scale in SCALES[kind].items():
        blocks[:, offset : offset + 2] = (signs * np.float16(scale)).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def write_model(path: Path, recipe: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(RECIPES[recipe])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(FFN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(HEAD_SIZE)
    writer.add_rope_freq_base(500_000)
    random = np.random.default_rng(0)
    for name, shape, kind in matrices(recipe):
        writer.add_tensor(f"{name}.weight", random_matrix(random, shape, kind), raw_dtype=kind)
    norms = [f"blk.{layer}.{part}" for layer in range(LAYERS) for part in ("attn", "ffn")]
    for name in [*norms, "output"]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(HIDDEN, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives 1b-RECIPE.gguf for each recipe")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for recipe in RECIPES:
        path = folder / f"1b-{recipe}.gguf"
        write_model(path, recipe)
        print(path)


if __name__ == "__main__":
    main()
