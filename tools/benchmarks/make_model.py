"""Writes a GGUF with the shapes of Llama 3.2 1B and random weights, for measuring speed.

Speed does not depend on the values, so the blocks are random bytes under sane scales.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

HEAD_SIZE, CONTEXT = 64, 131_072
RECIPES = ["q4_0", "q4_k_m"]

# Each f16 scale's offset in its block, and a value that centres the weights with a deviation of
# about 0.02.
SCALES = {
    Type.Q4_0: {0: 4e-3},
    Type.Q4_K: {0: 8e-5, 2: 6e-4},
    Type.Q6_K: {208: 1.5e-5},
}


@dataclass(frozen=True)
class Shape:
    vocabulary: int = 128_256
    hidden: int = 2048
    ffn: int = 8192
    layers: int = 16
    heads: int = 32
    kv_heads: int = 8


def matrices(recipe: str, shape: Shape) -> Iterator[tuple[str, tuple[int, int], Type]]:
    """The name, shape and type of each matrix. The types are those that llama-quantize picks."""
    base = {"q4_0": Type.Q4_0, "q4_k_m": Type.Q4_K, "bf16": Type.BF16}[recipe]
    yield "token_embd", (shape.vocabulary, shape.hidden), base if recipe == "bf16" else Type.Q6_K
    eighth = shape.layers // 8
    for layer in range(shape.layers):
        favoured = layer < eighth or layer >= 7 * eighth or (layer - eighth) % 3 == 2
        sensitive = Type.Q6_K if recipe == "q4_k_m" and favoured else base
        yield f"blk.{layer}.attn_q", (shape.heads * HEAD_SIZE, shape.hidden), base
        yield f"blk.{layer}.attn_k", (shape.kv_heads * HEAD_SIZE, shape.hidden), base
        yield f"blk.{layer}.attn_v", (shape.kv_heads * HEAD_SIZE, shape.hidden), sensitive
        yield f"blk.{layer}.attn_output", (shape.hidden, shape.heads * HEAD_SIZE), base
        yield f"blk.{layer}.ffn_gate", (shape.ffn, shape.hidden), base
        yield f"blk.{layer}.ffn_up", (shape.ffn, shape.hidden), base
        yield f"blk.{layer}.ffn_down", (shape.hidden, shape.ffn), sensitive


def random_matrix(
    random: np.random.Generator, shape: tuple[int, int], kind: Type
) -> NDArray[np.uint8]:
    if kind == Type.BF16:
        values = random.normal(0, 0.02, shape).astype(np.float32)
        return np.asarray(gguf.quants.quantize(values, kind), np.uint8)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = shape[0] * shape[1] // weights
    blocks = random.integers(256, size=(count, size), dtype=np.uint8)
    signs = random.choice(np.array([-1, 1], np.float16), (count, 1))  # Cancels the codes' bias.
    for offset, scale in SCALES[kind].items():
        blocks[:, offset : offset + 2] = (signs * np.float16(scale)).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def write_model(path: Path, recipe: str, shape: Shape) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{recipe.upper()}"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(HEAD_SIZE)
    writer.add_rope_freq_base(500_000)
    random = np.random.default_rng(0)
    for name, size, kind in matrices(recipe, shape):
        writer.add_tensor(f"{name}.weight", random_matrix(random, size, kind), raw_dtype=kind)
    norms = [f"blk.{layer}.{part}" for layer in range(shape.layers) for part in ("attn", "ffn")]
    for name in [*norms, "output"]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(shape.hidden, np.float32))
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
        write_model(path, recipe, Shape())
        print(path)


if __name__ == "__main__":
    main()
