import shutil

import pytest

pytest.register_assert_rewrite("tests.models.oracle")


@pytest.fixture(scope="session")
def smollm2_ggufs(smollm2, tmp_path_factory):
    """SmolLM2's GGUF files, by recipe."""
    from tests.models.smollm2_data import write_ggufs

    folder = tmp_path_factory.mktemp("smollm2")
    yield write_ggufs(smollm2, folder)
    shutil.rmtree(folder)
