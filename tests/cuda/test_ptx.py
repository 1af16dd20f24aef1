"""NVIDIA's own tools judge the PTX and the declarations of the driver API."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.cuda.layers import float_layer, large_layer, small_layer
from tests.cuda.ptxas import ARCHITECTURES, TOOLKIT, assemble, emit, run_tool
from tools.benchmarks.make_model import write_model
from tools.benchmarks.shapes import SHAPES


@pytest.fixture
def small(tmp_path):
    return small_layer(tmp_path)


@pytest.fixture
def large(tmp_path):
    return large_layer(tmp_path)


def assert_no_spills(kernels):
    hot = [kernel for kernel in kernels if kernel.hot]
    assert hot
    assert [kernel.name for kernel in hot if kernel.count("bytes stack frame")] == []


def main_stages(kernels, kind):
    """Without their preparations and folds. Prefill's come before decode's."""
    return [kernel for kernel in kernels if kind in kernel.name and "." not in kernel.name]


@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_every_kernel_assembles_to_the_fast_instructions(lathe, small, sm):
    kernels = assemble(emit(lathe, small, sm))
    assert any(".twin" in kernel.name for kernel in kernels)
    assert_no_spills(kernels)

    matmuls = main_stages(kernels, "matmul")
    # Prefill has four in the layer and the head; decode has the greedy head as well.
    assert len(matmuls) == 5 + 6
    for kernel in [*matmuls[:5], main_stages(kernels, "attention")[0]]:
        sass = kernel.sass()
        assert ("HMMA.16816.F32" if sm >= 80 else "HMMA.1688.F32") in sass, kernel.name
        assert "LDSM" in sass, kernel.name
        assert ("LDGSTS" in sass) == (sm >= 80), kernel.name
    for kernel in matmuls[5:]:
        sass = kernel.sass()
        assert "IDP.4A.S8.S8" in sass, kernel.name
        assert "LDG.E.128.CONSTANT" in sass, kernel.name


def sparse_kernels(lathe, folder, name, sm):
    kernels = emit(lathe, float_layer(folder), sm, "--quantize", name)
    return {k.name: k for k in kernels if k.hot and name.replace("-", "_") in k.name}


@pytest.mark.parametrize("sm", [80, 89, 90])
@pytest.mark.parametrize(("name", "passes"), [("int4-sparse", [1]), ("int6-bridge", [1, 2])])
def test_sparse_formats_use_the_sparse_tensor_cores(lathe, tmp_path, name, passes, sm):
    kernels = sparse_kernels(lathe, tmp_path, name, sm)
    products = [
        [kernels[n] for n in (kernel.name, f"{kernel.name}.two_pass") if n in kernels]
        for kernel in main_stages(kernels.values(), "matmul")
    ]
    assert len(products) == 4 + 4  # The head is the embedding, which is not pruned.
    for forms in products:
        counts = [form.ptx.count("mma.sp") for form in forms]
        assert counts[0] > 0 and counts == [counts[0] * n for n in passes]
    sample = assemble(products[1] + products[5])  # The attention's output, in each phase.
    assert_no_spills(sample)
    for kernel in sample:
        assert "IMMA.SP.16864.S8.S8" in kernel.sass(), kernel.name


@pytest.mark.slow
@pytest.mark.parametrize("sm", [80, 89, 90, 100, 120])
@pytest.mark.parametrize("name", ["int4-sparse", "int6-bridge"])
def test_no_sparse_kernel_spills(lathe, tmp_path, name, sm):
    kernels = assemble(sparse_kernels(lathe, tmp_path, name, sm).values())
    assert_no_spills(kernels)
    assert all("IMMA.SP" in kernel.sass() for kernel in main_stages(kernels, "matmul"))


@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_long_heads_and_other_formats_do_not_spill(lathe, large, sm):
    assert_no_spills(assemble(kernel for kernel in emit(lathe, large, sm) if kernel.hot))


@pytest.mark.parametrize(
    ("name", "layers", "sm"),
    [("qwen3.5-4b", 4, 80), ("gemma4-26b-a4b", 6, 90), ("glm5.2", 4, 120)],
)
def test_the_families_do_not_spill(lathe, tmp_path, name, layers, sm):
    path = tmp_path / "model.gguf"
    write_model(path, "q4_k_m", replace(SHAPES[name], layers=layers), hollow=True)
    assert_no_spills(assemble(kernel for kernel in emit(lathe, path, sm) if kernel.hot))


@pytest.mark.parametrize("sm", [75, 120])
def test_f32_prefill_leaves_the_tensor_cores_alone(lathe, large, sm):
    kernels = emit(lathe, large, sm, "--prefill-mode", "device-f32")
    assert not any("mma.sync" in kernel.ptx for kernel in kernels)
    prefill = [*main_stages(kernels, "matmul")[:5], main_stages(kernels, "attention")[0]]
    assert_no_spills(assemble(prefill))


@pytest.mark.parametrize("sm", [86, 87, 100])
def test_the_other_targets_assemble(lathe, small, sm):
    assert_no_spills(assemble(main_stages(emit(lathe, small, sm), "attention")))


def test_the_driver_api_is_declared_as_in_cuda_h():
    here = Path(__file__).parent
    includes = ["-I", here.parent.parent, "-isystem", TOOLKIT / "include"]
    run_tool("clang++-22", "-std=c++20", "-fsyntax-only", *includes, here / "api_check.cc")
