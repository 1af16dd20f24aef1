"""Where experts, rings, states and shared caches go when a GPU is not to hold everything."""

import pytest

from tests.families.subjects import Cases, assert_within_1e4, each
from tests.gpu.gpus import Rounding, decided, notices
from tests.gpu.test_gpu_accuracy import on
from tests.models.oracle import assert_same_bits

LIMITS = "-c", 128, "--chunk", 32
SPLIT = Rounding(matrix=True, matrix_attention=True)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Cases(tmp_path_factory.mktemp("placed"))


@pytest.fixture
def case(cases, name):
    return cases[name]


def explain(gpu, model, *options, **kwargs):
    """Without drafts, as `logits` runs. Placement does not count their buffers."""
    options = *gpu.options, *LIMITS, "--draft", "off", *options
    result = gpu.json("explain", model.path, *options, **kwargs)
    return result, result["memory_by_device"][gpu.device], result["memory_by_device"]["cpu"]


def expert_bytes(model):
    return sum(4 * p.numel() for name, p in model.model.named_parameters() if ".experts." in name)


@on("cuda")
@each(["qwen3_moe"])
def test_cpu_experts_moves_only_the_experts(gpu, case):
    result, _, cpu = explain(gpu, case, "--cpu-experts")
    assert decided(result, "experts") == "on the CPU: --cpu-experts asked for it"
    assert (cpu["weight_bytes"], cpu["kv_bytes"]) == (expert_bytes(case), 0)
    case.assert_rounded(case.run(gpu, *gpu.options, "--cpu-experts"), SPLIT)


@on("cuda")
@each(["gpt_oss", "gemma4_moe"])
def test_cpu_experts_with_biases_and_scales(gpu, case):
    case.assert_rounded(case.run(gpu, *gpu.options, "--cpu-experts"), SPLIT)
    assert_within_1e4(case.run(gpu, *gpu.options, "--cpu-experts", "-O0"), case.exact)


@each(["qwen3_moe"])
def test_cpu_experts_in_a_variable_an_artifact_and_without_a_gpu(cuda, lathe, case, tmp_path):
    result, *_ = explain(cuda, case, env={"LATHE_CPU_EXPERTS": "1"})
    assert "--cpu-experts" in decided(result, "experts")
    expected = case.run(cuda, *cuda.options, "--cpu-experts")
    path = tmp_path / "model.lathe"
    cuda("compile", case.path, "-o", path, *cuda.options, "--cpu-experts")
    assert_same_bits(case.run(cuda, *cuda.options, "--chunk", 19, path=path), expected)
    assert "already compiled" in cuda.error("explain", path, "--cpu-experts")
    assert notices(lathe("explain", case.path, "--cpu-experts", "--strict")) == []


@each(["qwen35_moe"])
def test_experts_leave_first(cuda, case):
    result, whole, _ = explain(cuda, case)
    assert decided(result, "experts").startswith("on the GPU")
    layer = expert_bytes(case) // 3
    options = "--device-memory", f"{whole['total_bytes'] - layer // 8}B"
    result, share, cpu = explain(cuda, case, *options)
    assert "of 3 layers' on the GPU" in decided(result, "experts")
    assert "first to leave" in decided(result, "experts")
    assert cpu["weight_bytes"] in (layer, 2 * layer)
    assert share["kv_bytes"] == whole["kv_bytes"]
    case.assert_rounded(case.run(cuda, *cuda.options, *LIMITS, *options), SPLIT)


@pytest.mark.parametrize("kept", [0.3, 0.7])
@each(["gemma4_ple", "qwen35", "glm52"])
def test_a_cut_anywhere_fits_and_is_right(cuda, case, kept):
    """It may part a shared cache or a selection from its readers."""
    _, whole, _ = explain(cuda, case)
    cap = int(2 * whole["scratch_bytes"] + kept * (whole["weight_bytes"] + whole["kv_bytes"]))
    options = "--device-memory", f"{min(cap, whole['total_bytes'] - 1)}B"
    _, share, cpu = explain(cuda, case, *options)
    assert share["weight_bytes"] > 0 and cpu["weight_bytes"] > 0
    assert share["total_bytes"] <= cap
    case.assert_rounded(case.run(cuda, *cuda.options, *LIMITS, *options), SPLIT)
