"""The package in this checkout, over this build's libraries."""

import os

import pytest

from tests.conftest import LIBRARY_DIR
from tests.helpers.checkpoints import tiny_checkpoint

os.environ["LATHE_LIBRARY_DIR"] = str(LIBRARY_DIR)  # The tests' `import lathe` comes after this.


@pytest.fixture(scope="session")
def cli(lathe):
    """The command line, under a name that does not hide the package."""
    return lathe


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
