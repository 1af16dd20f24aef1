"""The shim, and one model in each form, so small that a test can run it many times."""

from pathlib import Path

import numpy as np
import pytest

from tests.faults.shim import Shim
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.cli import Lathe
from tests.helpers.gguf_files import write_gguf


@pytest.fixture(scope="session")
def shim_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    flags = "-shared", "-fPIC", "-fexceptions", "-Wall", "-Werror", "-fuse-ld=lld"
    Lathe(Path("clang-22"))(*flags, Path(__file__).with_name("shim.c"), "-o", library)
    return library


@pytest.fixture
def shim(shim_library, tmp_path_factory):
    return Shim(shim_library, tmp_path_factory.mktemp("orders") / "orders")


@pytest.fixture(params=[1, pytest.param(20, marks=pytest.mark.slow)], ids=["some", "many"])
def points(request):
    """`points(calls, 5)` spreads 5 from the first call to the last; the slow suite has 100."""

    def spread(calls, count):
        return sorted(set(np.linspace(0, calls - 1, count * request.param).round().astype(int)))

    return spread


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("modèle à part")
    return tiny_checkpoint(path, tokenizer=True, num_hidden_layers=1, max_position_embeddings=128)


@pytest.fixture(scope="session")
def gguf(folder, tmp_path_factory):
    return write_gguf(folder, tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture(scope="session")
def artifact(lathe, folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "tiny.lathe"
    lathe("compile", folder, "-o", path)
    return path
