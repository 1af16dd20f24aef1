import pytest

from tests.families.conftest import cases  # noqa: F401
from tests.gpu.conftest import cuda, gpu, metal, vulkan  # noqa: F401
from tests.helpers.checkpoints import tiny_checkpoint


@pytest.fixture(scope="session")
def one_layer(tmp_path_factory):
    """A chat model that is quick to compile."""
    folder = tmp_path_factory.mktemp("pitfalls") / "un modèle"
    return tiny_checkpoint(folder, tokenizer=True, num_hidden_layers=1)
