"""Each format's description decodes exactly as the gguf package does."""

import subprocess

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

# The gguf package has no decoder for these.
OTHERS = {"Q8_1", "Q8_K", "Q1_0", "Q2_0", "I8", "I16", "I32", "I64", "F64"}


@pytest.fixture
def decode(bin_dir):
    def run(name, blocks):
        command = [bin_dir / "decode_format", name.lower()]
        process = subprocess.run(command, input=blocks, capture_output=True, check=True)
        return np.frombuffer(process.stdout, np.float32)

    return run


@pytest.mark.parametrize("name", [kind.name for kind in Type if kind.name not in OTHERS])
def test_random_blocks_decode_exactly(decode, name):
    """There are enough blocks to meet each entry of the largest codebook 16 times."""
    values, size = gguf.GGML_QUANT_SIZES[Type[name]]
    blocks = np.random.default_rng(0).integers(0, 256, (2**18 // values, size), dtype=np.uint8)
    if name == "MXFP4":  # ggml reads the exponent 255 as a number.
        blocks = blocks[blocks[:, 0] != 255]
    with np.errstate(all="ignore"):  # Random scales include infinities and NaNs.
        expected = gguf.quants.dequantize(blocks, Type[name]).ravel()
    actual = decode(name, blocks.tobytes())
    finite = np.isfinite(expected)
    assert finite.mean() > 0.8
    np.testing.assert_array_equal(np.isfinite(actual), finite)
    np.testing.assert_array_equal(actual[finite], expected[finite])


def test_the_reserved_exponent_of_mxfp4_gives_no_number(decode):
    assert not np.isfinite(decode("MXFP4", bytes([255, *range(16)]))).any()


HALF = np.float16(0.5).tobytes()


@pytest.mark.parametrize(
    ("name", "block", "expected"),
    [
        (
            "Q1_0",
            HALF + bytes([0b0000_0110, *[0] * 14, 0b1000_0000]),
            [-0.5, 0.5, 0.5, *[-0.5] * 124, 0.5],
        ),
        (
            "Q2_0",
            HALF + bytes([0b11_10_01_00, *[0b01_01_01_01] * 14, 0b00_01_01_11]),
            [-0.5, 0, 0.5, 1, *[0] * 56, 1, 0, 0, -0.5],
        ),
        (
            "PQ2_0",
            HALF + bytes([0b11_10_01_00, *[0b01_01_01_01] * 30, 0b00_01_01_11]),
            [-0.5, 0, 0.5, 1, *[0] * 120, 1, 0, 0, -0.5],
        ),
        ("Q8_1", HALF * 2 + bytes([128, *[0] * 30, 127]), [-64, *[0] * 30, 63.5]),
        (
            "Q8_K",
            np.float32(0.25).tobytes() + bytes([255, *[0] * 254, 6, *[9] * 32]),
            [-0.25, *[0] * 254, 1.5],
        ),
    ],
    ids=["Q1_0", "Q2_0", "PQ2_0", "Q8_1", "Q8_K"],
)
def test_blocks_worked_out_from_the_formula(decode, name, block, expected):
    np.testing.assert_array_equal(decode(name, block), expected)
