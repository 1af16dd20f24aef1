import pytest

from tests.frontends.model_files import Driver


@pytest.fixture(scope="session")
def driver(bin_dir):
    return Driver(bin_dir / "frontends_driver")
