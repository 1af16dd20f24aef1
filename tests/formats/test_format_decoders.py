"""Each format's description decodes exactly as the gguf package does."""

import subprocess

import gguf
import numpy as np
import pytest

FORMATS = ["f32", "f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k"]


@pytest.mark.parametrize("name", FORMATS)
def test_random_blocks_decode_exactly(bin_dir, name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (65536 // values, size), dtype=np.uint8)
    with np.errstate(all="ignore"):  # Random scales include infinities and NaNs.
        expected = gguf.quants.dequantize(blocks, kind).ravel()
    run = subprocess.run(
        [bin_dir / "decode_format", name], input=blocks.tobytes(), capture_output=True, check=True
    )
    assert np.isfinite(expected).mean() > 0.8
    np.testing.assert_array_equal(np.frombuffer(run.stdout, np.float32), expected)
