"""Fixtures shared by all the Python tests."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.helpers.cli import Lathe
from tests.helpers.hub import download

ROOT = Path(__file__).resolve().parent.parent
BIN_DIR = Path(os.environ.get("LATHE_BIN_DIR", ROOT / "build/release/bin")).resolve()
LIBRARY_DIR = BIN_DIR.parent / "lib"

pytest.register_assert_rewrite("tests.models.oracle", "tests.gpu.gpus", "tests.families.subjects")


def pytest_addoption(parser):
    parser.addoption("--llama-cpp", type=Path, help="a libllama.so, for -m newer_llama_cpp")
    parser.addoption("--record", action="store_true", help="adds to tests/compatibility/recorded")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keeps the user's options, compile cache and GPUs away from what the tests start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("LATHE_")]:
            patch.delenv(name)
        patch.setenv("LATHE_CACHE_DIR", str(tmp_path_factory.mktemp("compile-cache")))
        for api in "CUDA", "VULKAN", "METAL":
            patch.setenv(f"LATHE_{api}_LIBRARY", "/nonexistent")
        yield


@pytest.fixture(scope="session")
def bin_dir():
    """The folder of the built programs."""
    return BIN_DIR


@pytest.fixture(scope="session")
def lathe(bin_dir):
    """Runs the command line: `lathe("explain", model).stdout`."""
    return Lathe(bin_dir / "lathe")


@pytest.fixture(scope="session")
def python():
    """Runs a fresh interpreter that can import lathe."""

    def run(*args, env=None, **kwargs):
        paths = {"PYTHONPATH": ROOT / "python", "LATHE_LIBRARY_DIR": LIBRARY_DIR}
        return Lathe(Path(sys.executable))(*args, env=paths | (env or {}), **kwargs)

    return run


@pytest.fixture(scope="session")
def build_c(tmp_path_factory):
    """Builds a strict C99 program against the runtime, or against the compiler too."""

    def build(source, compiler=False):
        program = tmp_path_factory.mktemp("c") / source.stem
        strict = "-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Wconversion", "-Werror"
        libraries = ["-llathe-compiler"] * compiler + ["-llathe-runtime", "-pthread"]
        paths = f"-I{ROOT}/api/include", f"-L{LIBRARY_DIR}", f"-Wl,-rpath,{LIBRARY_DIR}"
        Lathe(Path("clang-22"))(*strict, "-fuse-ld=lld", *paths, source, *libraries, "-o", program)
        return Lathe(program)

    return build


@pytest.fixture(scope="session")
def smollm2():
    """The folder of SmolLM2-135M-Instruct in the Hugging Face cache, downloaded if need be."""
    return download()


@pytest.fixture(scope="session")
def smollm2_ggufs(smollm2, tmp_path_factory):
    """SmolLM2's GGUF files, by recipe."""
    from tests.models.smollm2_data import write_ggufs

    folder = tmp_path_factory.mktemp("smollm2")
    yield write_ggufs(smollm2, folder)
    shutil.rmtree(folder)
