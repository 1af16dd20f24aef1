"""An installation, and a project outside the tree that adds a model family through it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.helpers.cli import Lathe
from tests.helpers.prose import manual
from tests.models.oracle import Subject, assert_as_close

ROOT = Path(__file__).resolve().parents[2]
cmake = Lathe(Path("cmake"))
ldd = Lathe(Path("ldd"))


@pytest.fixture(scope="module")
def prefix(bin_dir, tmp_path_factory):
    """Moved after installing, so that nothing in it can rely on where it is."""
    folder = tmp_path_factory.mktemp("installation")
    cmake("--install", bin_dir.parent, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def olmo2(prefix, tmp_path_factory):
    project = shutil.copytree(ROOT / "examples/olmo2", tmp_path_factory.mktemp("outside") / "olmo2")
    build = project / "build"
    environment = {"CXX": "clang++-22", "CMAKE_GENERATOR": "Ninja"}
    cmake(project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", env=environment)
    commands = cmake("--build", build, "--verbose").stdout
    assert str(ROOT) not in commands + ldd(build / "olmo2").stdout
    return Lathe(build / "olmo2")


def test_the_runtime_is_apart_from_the_compiler(prefix):
    (runtime,) = prefix.rglob("liblathe-runtime.so")
    assert not any(name in ldd(runtime).stdout for name in ("LLVM", "MLIR", "curl"))
    assert "lathe::runtime" in next(prefix.rglob("lathe-targets.cmake")).read_text()
    assert "cpu" in Lathe(prefix / "bin/lathe")("devices").stdout


def test_a_family_from_outside_matches_transformers(lathe, olmo2, tmp_path):
    rope = {"rope_type": "default", "rope_theta": 300.0}
    folder = tiny_checkpoint(tmp_path / "m", family="olmo2", tokenizer=True, rope_parameters=rope)
    assert "supported architectures" in lathe.error("explain", folder)

    text = manual()[:160]
    answer = olmo2(folder, text, tmp_path / "logits").stdout
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokens = tokenizer.encode(text)
    subject = Subject.safetensors(folder)
    assert_as_close(
        np.fromfile(tmp_path / "logits", np.float32).reshape(len(tokens), -1),
        reference.logits(subject.model, tokens),
        reference.logits(subject.rounding_model(()), tokens),
    )
    greedy = subject.model.generate(torch.tensor([tokens]), max_new_tokens=16, do_sample=False)
    assert answer == tokenizer.decode(greedy[0, len(tokens) :], skip_special_tokens=True) + "\n"

    with edited_tensors(folder) as tensors:
        del tensors["model.layers.1.self_attn.k_norm.weight"]
    assert "no weight 'model.layers.1.self_attn.k_norm.weight'" in olmo2.error(folder, text)
