"""An installation, and a project outside the tree that adds a model family through it."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests.frontends.mock_hub import REPO, MockHub
from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.helpers.cli import Lathe
from tests.helpers.prequantized import LINEAR, Gptq, quantize
from tests.helpers.prose import manual
from tests.models.oracle import Subject, assert_as_close

ROOT = Path(__file__).resolve().parents[2]
TEXT = manual()[:160]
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
    path = f"{sys.prefix}/bin:{os.environ['PATH']}"  # CMake finds another abseil there first.
    environment = {"CXX": "clang++-22", "CMAKE_GENERATOR": "Ninja", "PATH": path}
    cmake(project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", env=environment)
    commands = cmake("--build", build, "--verbose").stdout
    assert str(ROOT) not in commands + ldd(build / "olmo2").stdout
    return Lathe(build / "olmo2")


def check_logits(subject, tokens, path):
    assert_as_close(
        np.fromfile(path, np.float32).reshape(len(tokens), -1),
        reference.logits(subject.model, tokens),
        reference.logits(subject.rounding_model(()), tokens),
    )


def test_the_runtime_is_apart_from_the_compiler(prefix):
    (runtime,) = prefix.rglob("liblathe-runtime.so")
    assert not any(name in ldd(runtime).stdout for name in ("LLVM", "MLIR", "curl"))
    assert "lathe::runtime" in next(prefix.rglob("lathe-runtime.cmake")).read_text()
    assert "cpu" in Lathe(prefix / "bin/lathe")("devices").stdout


def test_a_family_from_outside_matches_transformers(lathe, olmo2, tmp_path):
    rope = {"rope_type": "default", "rope_theta": 300.0}
    folder = tiny_checkpoint(tmp_path / "m", family="olmo2", tokenizer=True, rope_parameters=rope)
    assert "supported architectures" in lathe.error("explain", folder)

    answer = olmo2(folder, TEXT, tmp_path / "logits").stdout
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokens = tokenizer.encode(TEXT)
    subject = Subject.safetensors(folder)
    check_logits(subject, tokens, tmp_path / "logits")
    greedy = subject.model.generate(torch.tensor([tokens]), max_new_tokens=16, do_sample=False)
    assert answer == tokenizer.decode(greedy[0, len(tokens) :], skip_special_tokens=True) + "\n"

    with edited_tensors(folder) as tensors:
        del tensors["model.layers.1.self_attn.k_norm.weight"]
    assert "no weight 'model.layers.1.self_attn.k_norm.weight'" in olmo2.error(folder, TEXT)


def test_it_takes_a_deep_prequantized_model_from_a_hub(olmo2, tmp_path):
    config = {"num_hidden_layers": 32, "tie_word_embeddings": True}
    folder = tiny_checkpoint(tmp_path / "m", family="olmo2", tokenizer=True, **config)
    subject = quantize(folder, dict.fromkeys(LINEAR, Gptq(8, 32, desc_act=True)))
    with MockHub().running() as hub:
        hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        olmo2(REPO, TEXT, tmp_path / "logits", env=hub.environment(tmp_path))
    tokens = transformers.PreTrainedTokenizerFast.from_pretrained(folder).encode(TEXT)
    check_logits(subject, tokens, tmp_path / "logits")
