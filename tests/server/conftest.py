"""Models for the tests of the server."""

import pytest

from tests.helpers.checkpoints import tiny_checkpoint


@pytest.fixture(scope="session")
def tiny_chat(tmp_path_factory):
    """A random model with a tokenizer and a ChatML template."""
    return tiny_checkpoint(tmp_path_factory.mktemp("served") / "tiny-chat", tokenizer=True)
