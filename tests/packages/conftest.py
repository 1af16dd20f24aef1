"""The model that every package runs."""

import pytest

from tests.helpers.checkpoints import tiny_checkpoint


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("model"), tokenizer=True)
