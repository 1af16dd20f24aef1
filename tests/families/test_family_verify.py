"""`inspect --verify` raises no false alarm. Nothing keeps its tokens away from near ties."""

import pytest

from tests.families.subjects import each
from tests.families.table import QUANTIZED
from tests.gpu.test_gpu_accuracy import on


def assert_agrees(lathe, model, *options):
    result = lathe.json("inspect", model, "--verify", "-t", 1, *options)
    assert result["verdict"] == "agree"
    # gpt-oss computes equal cosines and sines twice, and nothing tells them apart.
    assert result["unmatched"] == (16 if "gpt_oss" in str(model) else 0)
    assert result["compared"] > 40
    return result


@each(QUANTIZED)
def test_cpu(lathe, case):
    assert assert_agrees(lathe, case.path)["nearest"]["device"] == "cpu"


@on("cuda")
@each(["qwen35_moe_quantized", "glm52_quantized"])
def test_gpu(gpu, case):
    assert assert_agrees(gpu, case.path, *gpu.options)["nearest"]["device"] == "cuda:0"


@pytest.mark.parametrize("options", ["--kv q8 --chunk 30", "--disable-pass fuse-attention"])
def test_options(lathe, cases, options):
    assert_agrees(lathe, cases["gemma3"].path, *options.split())


def test_real_weights_with_outliers(lathe, smollm2):
    assert_agrees(lathe, smollm2, "--quantize", "q8_0", "--tokens", "1,4093,198,1780,314,260")


@pytest.mark.slow
@on("cuda")
@each(["qwen35_moe", "gpt_oss", "glm52"])
def test_sparse_weights(gpu, case):
    """Not --strict, as matrices of other widths stay dense."""
    assert_agrees(gpu, case.path, "--device", gpu.device, "--quantize", "int6-bridge")
