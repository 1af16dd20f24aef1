"""The sparse formats in whole models. tests/codegen has the exact integers of one matmul."""

import pytest

from tests.gpu.gpus import decided
from tests.gpu.test_gpu_accuracy import on
from tests.helpers.checkpoints import random_tokens, tiny_checkpoint
from tests.models.oracle import assert_same_bits

INT4, INT6 = "int4-sparse", "int6-bridge"


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """Odd numbers of blocks in a row, and columns that fill no tile."""
    sizes = {"hidden_size": 64, "intermediate_size": 192, "vocab_size": 331}
    return tiny_checkpoint(tmp_path_factory.mktemp("dense"), num_hidden_layers=1, **sizes)


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    sizes = {"intermediate_size": 64, "num_local_experts": 3, "num_experts_per_tok": 2}
    folder = tmp_path_factory.mktemp("experts")
    return tiny_checkpoint(folder, family="mixtral", num_hidden_layers=1, **sizes)


def assert_agrees_with_the_plain_program(gpu, model, *options):
    result = gpu.json("inspect", model, "--verify", "-t", 1, *gpu.options, *options)
    assert result["verdict"] == "agree"
    assert result["nearest"]["device"].startswith(gpu.device)


@pytest.mark.parametrize(
    ("gpu", "name"),
    [
        ("cuda", INT4),
        ("cuda", INT6),
        ("metal", INT6),
        pytest.param("turing", INT6, marks=pytest.mark.slow),
        pytest.param("vulkan", INT4, marks=pytest.mark.slow),
        pytest.param("metal", INT4, marks=pytest.mark.slow),
        pytest.param("vulkan", INT6, marks=pytest.mark.slow),
    ],
    indirect=["gpu"],
)
def test_every_back_end(gpu, dense, name):
    assert_agrees_with_the_plain_program(gpu, dense, "--quantize", name)


@on("cuda")
def test_experts(gpu, experts):
    assert_agrees_with_the_plain_program(gpu, experts, "--quantize", INT6)


def test_the_choice_of_instructions_is_explained(cuda, turing, dense):
    def choice(gpu):
        return decided(gpu.json("explain", dense, "--quantize", INT6), "GPU sparse weights")

    assert choice(cuda) == "mma.sp, with int8 inputs: cuda:sm_80 has sparse tensor cores"
    assert choice(turing) == "multiplied with their zeros: cuda:sm_75 has no sparse tensor cores"


def test_an_artifact_races_both_forms_and_no_bit_depends_on_the_winner(cuda, dense, tmp_path):
    cuda("compile", dense, "--quantize", INT6, "-o", path := tmp_path / "a.lathe", *cuda.options)

    def race(fault):
        env = {"STAND_IN_CUDA_FAULT": fault, "LATHE_CACHE_DIR": tmp_path / f"cache {fault}"}
        result = cuda.json("explain", path, "--load", *cuda.options, env=env)
        lines = decided(result, "kernel ").splitlines()
        assert len(lines) == 5 + 6  # Four in the layer and the head, and the greedy head in decode.
        return lines, cuda.rows(path, random_tokens(12), prompt=9, env=env)

    lines, logits = race("")
    assert all(line.endswith(" us") and ", and two-pass " in line for line in lines)
    assert race("")[0] == lines
    lines, without_rivals = race("wrong:two_pass\n")
    assert all(line.startswith("single-pass") and line.endswith("other bits") for line in lines)
    assert_same_bits(without_rivals, logits)
