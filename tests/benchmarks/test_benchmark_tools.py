"""The benchmark's scripts work. Nothing here judges a speed."""

import subprocess
import sys

import gguf
import numpy as np
import pytest

from tests.helpers import llama_cpp
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.gguf_files import write_gguf
from tools.benchmarks import compare, make_model


@pytest.mark.parametrize("recipe", make_model.RECIPES)
def test_types_are_those_of_llama_quantize(tmp_path, recipe):
    folder = tiny_checkpoint(
        tmp_path,
        hidden_size=256,
        intermediate_size=256,
        num_hidden_layers=make_model.Shape.layers,
        tie_word_embeddings=True,
    )
    path = llama_cpp.quantize(write_gguf(folder, folder / "f32.gguf"), folder / "q.gguf", recipe)
    chosen = {t.name: t.tensor_type for t in gguf.GGUFReader(path).tensors if len(t.shape) == 2}
    assert {
        f"{name}.weight": kind for name, _, kind in make_model.matrices(recipe, make_model.Shape())
    } == chosen


@pytest.mark.parametrize("kind", make_model.SCALES, ids=lambda kind: kind.name)
def test_random_blocks_decode_to_sane_weights(kind):
    blocks = make_model.random_matrix(np.random.default_rng(0), (64, 2048), kind)
    assert gguf.quants.dequantize(blocks, kind).std() == pytest.approx(0.02, rel=0.1)


def test_comparison_has_a_row_for_each_engine_and_one_of_costs(lathe, tmp_path):
    model = write_gguf(tiny_checkpoint(tmp_path), tmp_path / "tiny.gguf", "q4_0")
    programs = ["--lathe", lathe.program, "--llama-cpp", llama_cpp.PREFIX / "bin/llama-bench"]
    workload = ["-p", "8", "-n", "2", "-r", "1", "-t", "1"]
    output = subprocess.check_output(
        [sys.executable, compare.__file__, model, *programs, *workload], text=True
    )
    ours, theirs, costs = (line for line in output.splitlines() if line.startswith("| tiny.gguf"))
    assert "| lathe |" in ours
    assert ours.count("1.00x") == 2
    assert "| llama.cpp |" in theirs
    assert "| 200.1 |" in costs
