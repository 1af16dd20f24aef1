"""The package in this checkout, over this build's libraries."""

import os
import sys
from pathlib import Path

import pytest

from tests.conftest import BIN_DIR, ROOT
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.cli import Lathe

LIBRARY_DIR = BIN_DIR.parent / "lib"
os.environ["LATHE_LIBRARY_DIR"] = str(LIBRARY_DIR)  # The tests' `import lathe` comes after this.


@pytest.fixture(scope="session")
def cli(lathe):
    """The command line, under a name that does not hide the package."""
    return lathe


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
def folder(tmp_path_factory):
    """A random chat model. Filling its context would take hours, so only a stop ends that."""
    path = tmp_path_factory.mktemp("python") / "chat modèle"
    return tiny_checkpoint(path, tokenizer=True, max_position_embeddings=1 << 21)


@pytest.fixture(scope="session")
def artifact(cli, folder):
    path = folder.with_name("chat.lathe")
    cli("compile", folder, "-o", path)
    return path


@pytest.fixture
def model(artifact):
    import lathe

    with lathe.load(artifact, context=1024, threads=1) as model:
        yield model
