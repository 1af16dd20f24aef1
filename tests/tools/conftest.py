"""Tiny models for the tests of the command line."""

import shutil

import pytest

from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.cli import Lathe


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """A random model with a tokenizer and a chat template."""
    return tiny_checkpoint(tmp_path_factory.mktemp("chat modèle"), tokenizer=True)


@pytest.fixture(scope="session")
def bare_model(tmp_path_factory):
    """The same weights with no tokenizer."""
    return tiny_checkpoint(tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    """No test could wait for a reply to fill its context."""
    folder = tmp_path_factory.mktemp("long")
    return tiny_checkpoint(folder, tokenizer=True, max_position_embeddings=1 << 19)


@pytest.fixture
def editable_model(chat_model, tmp_path):
    return shutil.copytree(chat_model, tmp_path / "model")


@pytest.fixture(scope="session")
def chat_artifact(lathe, chat_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "tiny.lathe"
    lathe("compile", chat_model, "-o", path)
    return path


@pytest.fixture(scope="session")
def lathe_run(bin_dir):
    return Lathe(bin_dir / "lathe-run")
