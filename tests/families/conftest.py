"""Each model is built once, so that its programs come from the compile cache too."""

import pytest

from tests.families.subjects import Cases
from tests.gpu.conftest import cuda, gpu, metal, turing, vulkan, vulkan_matrix  # noqa: F401


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return Cases(tmp_path_factory.mktemp("families"))


@pytest.fixture
def case(cases, name):
    return cases[name]
