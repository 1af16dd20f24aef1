from tests.gpu.conftest import cuda, metal, vulkan, vulkan_matrix  # noqa: F401
