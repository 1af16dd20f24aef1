"""Every family on every GPU back end, against transformers.

A cold model costs lavapipe 20 to 40 seconds and the Metal shim 5 to 15, so there the quantized
files and -O0 are in the slow suite. So are, on lavapipe, families with few ops of their own.
"""

import pytest

from tests.families.subjects import assert_within_1e4, each
from tests.families.table import FAMILIES, QUANTIZED
from tests.gpu.gpus import Rounding
from tests.gpu.test_gpu_accuracy import on
from tests.models.oracle import assert_same_bits

QUICKLY_ON_VULKAN = "gpt2", "gpt_oss", "qwen35_moe", "gemma4_moe", "glm52"
quickly_on_cuda = on(
    "cuda", *(pytest.param(x, marks=pytest.mark.slow) for x in ("vulkan", "metal"))
)


@on("cuda", "metal")
@each(FAMILIES)
def test_tuned(gpu, case):
    case.assert_rounded(case.run(gpu, *gpu.options), Rounding(gpu.matrix, gpu.matrix))


@each(
    QUICKLY_ON_VULKAN,
    [pytest.param(x, marks=pytest.mark.slow) for x in FAMILIES if x not in QUICKLY_ON_VULKAN],
)
def test_tuned_on_vulkan(vulkan, case):
    test_tuned(vulkan, case)


@quickly_on_cuda
@each(QUANTIZED, ["glm5_long_selection"])
def test_quantized_and_long(gpu, case):
    test_tuned(gpu, case)


@quickly_on_cuda
@each(FAMILIES)
def test_plain(gpu, case):
    assert_within_1e4(case.run(gpu, *gpu.options, "-O0"), case.exact)


@on("cuda")
@each(QUANTIZED)
def test_chunks_and_artifacts_change_no_bit(gpu, case, tmp_path):
    expected = case.run(gpu, *gpu.options)
    gpu("compile", case.path, "-o", artifact := tmp_path / "model.lathe", *gpu.options)
    assert_same_bits(case.run(gpu, *gpu.options, "--chunk", 19, path=artifact), expected)
