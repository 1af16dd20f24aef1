"""Writes GGUF files with the shapes of real models and random weights, for measuring speed.

Speed does not depend on the values, so the blocks are random bytes under sane scales, and a few
megabytes of them repeat.
"""

import argparse
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import gguf
import numpy as np
from numpy.typing import NDArray

from tools.benchmarks.shapes import SHAPES, Shape
from tools.benchmarks.vocabulary import add_vocabulary

DEVIATION = 0.02


class Type(NamedTuple):
    id: int
    weights: int
    size: int
    # Each f16 scale's offset in the block, and a value that gives centred weights of DEVIATION.
    scales: dict[int, float] = {}


TYPES = {
    "f32": Type(0, 1, 4),
    "f16": Type(1, 1, 2),
    "bf16": Type(30, 1, 2),
    "q4_0": Type(2, 32, 18, {0: 4.3e-3}),
    "q4_1": Type(3, 32, 20, {0: 4.3e-3, 2: -3.2e-2}),
    "q5_0": Type(6, 32, 22, {0: 2.2e-3}),
    "q5_1": Type(7, 32, 24, {0: 2.2e-3, 2: -3.4e-2}),
    "q8_0": Type(8, 32, 34, {0: 2.7e-4}),
    "q2_k": Type(10, 256, 84, {80: 1.4e-3, 82: 2.1e-3}),
    "q3_k": Type(11, 256, 110, {108: 4.6e-4}),
    "q4_k": Type(12, 256, 144, {0: 8e-5, 2: 6e-4}),
    "q5_k": Type(13, 256, 176, {0: 3.8e-5, 2: 5.9e-4}),
    "q6_k": Type(14, 256, 210, {208: 1.5e-5}),
    "iq1_s": Type(19, 256, 50, {0: 2.7e-3}),
    "iq1_m": Type(29, 256, 56),
    "iq2_xxs": Type(16, 256, 66, {0: 3.7e-4}),
    "iq2_xs": Type(17, 256, 74, {0: 3.6e-4}),
    "iq2_s": Type(22, 256, 82, {0: 3.5e-4}),
    "iq3_xxs": Type(18, 256, 98, {0: 1.3e-4}),
    "iq3_s": Type(21, 256, 110, {0: 1.4e-4}),
    "iq4_nl": Type(20, 32, 18, {0: 3e-4}),
    "iq4_xs": Type(23, 256, 136, {0: 1.6e-5}),
    "tq1_0": Type(34, 256, 54, {52: 2.4e-2}),
    "tq2_0": Type(35, 256, 66, {64: 2.4e-2}),
    "mxfp4": Type(39, 32, 17),
    "nvfp4": Type(40, 64, 36),
    "q1_0": Type(41, 128, 18, {0: 2e-2}),
    "q2_0": Type(42, 64, 18, {0: 1.65e-2}),
}
# These are mixed as llama-quantize mixes them. Any other has its one type in all the layers.
MIXED_RECIPES = ["q4_0", "q4_k_m", "q8_0", "q6_k", "iq4_xs", "q2_k", "bf16"]
RECIPES = MIXED_RECIPES + [name for name in TYPES if name not in [*MIXED_RECIPES, "q4_k"]]


def head_type(recipe: str) -> str:
    if recipe in ("f32", "f16", "bf16", "q8_0"):
        return recipe
    return "q5_k" if recipe.startswith(("iq1", "iq2", "iq3_xxs")) else "q6_k"


def layer_types(recipe: str, layer: int, layers: int) -> dict[str, str]:
    """The matrices that get more bits than the recipe's name says."""
    eighth = layers // 8
    if recipe == "q4_k_m" and (
        layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
    ):
        return {"attn_v": "q6_k", "ffn_down": "q6_k"}
    if recipe == "iq4_xs":
        return {"attn_v": "q5_k"} | ({"ffn_down": "q5_k"} if layer < eighth else {})
    if recipe == "q2_k":
        return {"attn_v": "q4_k", "attn_output": "q3_k", "ffn_down": "q3_k"}
    return {}


def matrices(recipe: str, shape: Shape) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """The name, shape and type of each matrix, or stack of them."""
    for name, size in shape.tensors():
        if len(size) == 1:
            continue
        kind = "q4_k" if recipe == "q4_k_m" else recipe
        if name.endswith(("ffn_gate_inp", "ssm_conv1d", "indexer.proj")):
            kind = "f32"
        elif name.startswith("blk."):
            _, layer, module = name.split(".", 2)
            module = module.removesuffix("_exps").removesuffix("_shexp").replace("qkv", "v")
            kind = layer_types(recipe, int(layer), shape.layers).get(module, kind)
        elif name in ("output", "per_layer_token_embd") or (name == "token_embd" and shape.tied):
            kind = head_type(recipe)
        if recipe == "q4_k_m" and size[-1] % TYPES[kind].weights:
            kind = {"q4_k": "q5_0", "q6_k": "q8_0"}[kind]
        yield name, size, kind


@functools.cache
def random_blocks(name: str) -> NDArray[np.uint8]:
    """A row for each block. Their count is odd, so they do not line up with a matrix's rows."""
    kind, random = TYPES[name], np.random.default_rng(0)
    count = (2 << 20) // kind.size | 1
    if kind.weights == 1:
        values = random.standard_normal((count, 1), np.float32) * np.float32(DEVIATION)
        floats = values.astype(np.float16) if name == "f16" else values
        return np.ascontiguousarray(floats.view(np.uint8)[:, -kind.size :])
    blocks = random.integers(256, size=(count, kind.size), dtype=np.uint8)
    if name == "tq2_0":
        blocks &= ~(blocks >> 1 & 0x55)  # There is no code 3.
    signs = random.choice(np.array([-1, 1], np.float16), (count, 1))  # Cancels the codes' bias.
    for offset, scale in kind.scales.items():
        blocks[:, offset : offset + 2] = (signs * np.float16(scale)).view(np.uint8)
    if name == "mxfp4":
        blocks[:, 0] = random.integers(119, 121, count)
    elif name == "nvfp4":
        blocks[:, :4] = random.integers(3, 5, (count, 4))
    elif name == "iq1_m":  # Its f16 is spread over the top nibbles of four words.
        nibbles = np.float16(2.7e-3).view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    return blocks


def write_model(
    path: Path,
    recipe: str,
    shape: Shape,
    hollow: bool = False,
    given: Mapping[str, NDArray[np.uint8]] = {},
    chats: bool = False,
) -> None:
    """A hollow file has holes for matrices. It takes no disk, and serves to time compiling.

    A tensor named in `given` repeats those bytes. Only a model that `chats` has a tokenizer.
    """
    writer = gguf.GGUFWriter(path, shape.architecture)
    if chats:
        add_vocabulary(writer, shape.vocabulary)
    else:
        writer.add_tokenizer_model("none")
    adders: dict[type, Callable[..., None]] = {
        int: writer.add_uint32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in shape.settings().items():
        adders[type(value)](f"{shape.architecture}.{key}", value)
    contents: list[tuple[NDArray[np.uint8], int]] = []

    def add(name: str, size: tuple[int, ...], kind: Type, blocks: NDArray[np.uint8]) -> None:
        if size[-1] % kind.weights:
            raise ValueError(f"the rows of {name} are not whole blocks of {kind.weights}")
        total = int(np.prod(size)) // kind.weights * kind.size
        # The gguf package does not know every type, but passes an id through.
        raw = cast(gguf.GGMLQuantizationType, kind.id)
        contents.append((given[name].reshape(1, -1) if name in given else blocks, total))
        name += "" if name.endswith((".bias", ".scale", "ssm_a")) else ".weight"
        writer.add_tensor_info(name, size, np.dtype(np.float32), total, raw)

    for name, size, kind in matrices(recipe, shape):
        add(name, size, TYPES[kind], random_blocks(kind))
    first_vector = len(contents)
    for name, size in shape.tensors():
        if len(size) == 1:
            ones = np.full((1, *size), -1 if name.endswith("ssm_a") else 1, "f4")
            add(name, size, TYPES["f32"], ones.view("u1"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        for index, (blocks, total) in enumerate(contents):
            file.seek(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT, os.SEEK_CUR)
            if hollow and index < first_vector:
                file.seek(total, os.SEEK_CUR)
                continue
            # Each tensor starts elsewhere, so that no two are equal.
            pattern = np.roll(blocks, 1009 * index, axis=0).reshape(-1).data
            for done in range(0, total, len(pattern)):
                file.write(pattern[: total - done])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives SHAPE-RECIPE.gguf for each recipe")
    parser.add_argument(
        "recipes",
        nargs="+",
        type=str.lower,
        choices=RECIPES,
        metavar="RECIPE",
        help=", ".join(RECIPES),
    )
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    parser.add_argument(
        "--layers",
        type=int,
        choices=range(1, 1000),
        metavar="N",
        help="in place of the shape's own count",
    )
    parser.add_argument("--hollow", action="store_true", help="leave holes in place of matrices")
    args = parser.parse_args()
    shape = SHAPES[args.shape]
    shape = replace(shape, layers=args.layers or shape.layers)
    args.folder.mkdir(parents=True, exist_ok=True)
    for recipe in args.recipes:
        layers = f"-{args.layers}-layers" if args.layers else ""
        path = args.folder / f"{args.shape}{layers}-{recipe}.gguf"
        try:
            write_model(path, recipe, shape, args.hollow)
        except ValueError as error:
            parser.error(f"{recipe}: {error}")
        print(path)


if __name__ == "__main__":
    main()
