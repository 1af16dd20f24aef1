"""Offsets and indexes past 32 bits, and positions of six digits. The files are mostly holes."""

import json
import math
import shutil
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.helpers.checkpoints import random_tokens, tiny_checkpoint
from tests.models.oracle import assert_same_bits
from tests.models.test_architectures import shape
from tools.benchmarks.shapes import Shape

WIDTH = 1024
MANY = 2**32 // WIDTH**2 + 4  # Experts. The last two start past 2^32 weights.
TOKENS = [1, 2, 3, 2]
slow = pytest.mark.slow


class Mixture(Shape):
    def layer(self, _):
        attention = self.attention(self.head_size, self.kv_heads)
        return attention | self.mixture() | self.norms("attn", "ffn")


def write_mixture(path, experts):
    """Only the last two experts have weights, and their lead in the router is so large that the
    others add nothing to its softmax.

    The gates' stack has more bytes than weights. The other two take half as much.
    """
    sizes = Mixture(8, WIDTH, WIDTH, 1, 1, 1, 32, experts=experts, chosen=2, expert_ffn=WIDTH)
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in sizes.settings().items():
        (writer.add_uint32 if type(value) is int else writer.add_float32)(f"llama.{key}", value)
    random, ends = np.random.default_rng(0), []
    for name, size in sizes.tensors():
        of_experts = "_exps" in name or "gate_inp" in name
        values = random.normal(0, WIDTH**-0.5, (2, *size[1:]) if of_experts else size).astype("f4")
        if len(size) == 1:
            values += 1
        if name.endswith(("token_embd", "gate_inp")):
            values[:, 0] = 3 if of_experts else 1
        kind = Type.F32 if "_exps" not in name else Type.Q8_0 if "gate" in name else Type.Q4_0
        end = gguf.quants.quantize(values, kind).tobytes()
        total = len(end) * math.prod(size) // values.size
        writer.add_tensor_info(f"{name}.weight", size, np.dtype("f4"), total, kind)
        ends.append((total, end))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.seek(0, 2)
        for total, end in ends:
            file.seek(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT + total - len(end), 1)
            file.write(end)
    return path


@pytest.fixture(scope="module")
def mixtures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixtures")
    yield [write_mixture(folder / f"{count}.gguf", count) for count in (4, MANY)]
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    "options",
    [
        "--device cpu -O0 --disable-pass stream-experts",
        "--device cpu --expert-slots 2",
        pytest.param("--device cpu --disable-pass stream-experts", marks=slow),
        pytest.param("--device cuda --disable-pass stream-experts", marks=slow),
    ],
)
def test_a_tensor_past_32_bits_is_read_to_its_end(cuda, mixtures, options):
    """The slow ones pack the whole stacks, in 10 GB of memory."""
    flags = *options.split(), "--memory", "64GiB", "--strict", "--prompt-tokens", 3
    env = {"STAND_IN_CUDA_MEMORY": 16 << 30}
    few, many = (cuda.logits(path, TOKENS, *flags, env=env) for path in mixtures)
    assert_same_bits(many, few)


def test_safetensors_offsets_past_32_bits(lathe, one_layer, tmp_path):
    path = shutil.copytree(one_layer, tmp_path / "model") / "model.safetensors"
    content, hole = path.read_bytes(), 2**32 + 2**31
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    del header["__metadata__"]
    for entry in header.values():
        entry["data_offsets"] = [offset + hole for offset in entry["data_offsets"]]
    header["vision_tower.w"] = {"dtype": "BF16", "shape": [hole // 2], "data_offsets": [0, hole]}
    text = json.dumps(header).encode().ljust(4088)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.seek(hole, 1)
        file.write(content[start:])
    moved = lathe.logits(path, TOKENS)
    path.unlink()
    assert_same_bits(moved, lathe.logits(one_layer, TOKENS))


@pytest.mark.parametrize(
    "gpu",
    ["cuda", pytest.param("vulkan", marks=slow), pytest.param("metal", marks=slow)],
    indirect=True,
)
def test_six_digit_positions_on_a_gpu(gpu, tmp_path):
    """The CPU computes the prompt. Its own rows there are held to transformers elsewhere."""
    length, rows = 100_016, 16
    config = shape(16, 16, 1, 1, 16, 16) | {"sliding_window": 8, "num_hidden_layers": 1}
    folder = tiny_checkpoint(tmp_path / "model", max_position_embeddings=length, **config)
    run = folder, random_tokens(length, 16), "--kv", "f32", "--prompt-tokens", length - rows
    expected = gpu.logits(*run, "--device", "cpu")[-rows:]
    actual = gpu.logits(*run, *gpu.options, "--prefill-device", "cpu")[-rows:]
    # f32 rounding of the sums. One unit in the last place of an angle is 2^-7 here.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2**-16 * np.abs(expected).max())
