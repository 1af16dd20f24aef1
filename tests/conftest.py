"""Fixtures shared by all the Python tests."""

import os
from pathlib import Path

import pytest

from tests.helpers.cli import Lathe
from tests.helpers.hub import download_smollm2

ROOT = Path(__file__).resolve().parent.parent
BIN_DIR = Path(os.environ.get("LATHE_BIN_DIR", ROOT / "build/release/bin")).resolve()


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keeps the user's options and compile cache away from every program that a test starts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("LATHE_")]:
            patch.delenv(name)
        patch.setenv("LATHE_CACHE_DIR", str(tmp_path_factory.mktemp("compile-cache")))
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
def smollm2():
    """The folder of SmolLM2-135M-Instruct in the Hugging Face cache, downloaded if need be."""
    return download_smollm2()
