"""A model is still right without any one optional pass."""

import itertools

import pytest

from tests.families.subjects import assert_within_1e4
from tests.gpu.test_gpu_accuracy import on

FUSING = ["merge-matmuls", "fuse-epilogues", "fuse-prologues", "fuse-rows"]
# Between them, these have every mechanism and every form of attention.
NAMES = ["gpt_oss", "qwen35_moe", "gemma4_ple", "glm52"]


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        *itertools.product(NAMES, ["fuse-attention"]),
        *zip(NAMES, FUSING, strict=True),
        *itertools.product(["gpt2"], ["canonicalize", "fuse-head", "deduplicate-kernels"]),
    ],
)
def test_on_the_cpu(lathe, case, left_out):
    assert_within_1e4(case.run(lathe, "--kv", "f32", "--disable-pass", left_out), case.exact)


@on("cuda")
@pytest.mark.parametrize(
    ("name", "left_out"), [*zip(reversed(NAMES), FUSING, strict=True), ("glm52", "fuse-attention")]
)
def test_on_a_gpu(gpu, case, left_out):
    flags = *gpu.options, "--kv", "f32", "--prefill-mode", "device-f32", "--disable-pass", left_out
    assert_within_1e4(case.run(gpu, *flags), case.exact)
