"""Few models, shared by all the tests, so that their programs and verdicts come from the cache."""

import pytest

from tests.gpu.gpus import Gpu
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.vulkan import Lavapipe
from tests.models.oracle import Subject

QUANTIZED = {
    "token_embd": "q6_k",
    "attn_q": "q4_k",
    "attn_k": "q5_k",
    "attn_v": "q6_k",
    "attn_output": "q5_0",
    "ffn_gate": "q4_0",
    "ffn_up": "q8_0",
    "ffn_down": "q4_k",
}


@pytest.fixture
def cuda(bin_dir):
    library = bin_dir.parent / "stand-ins/libcuda.so.1"
    return Gpu(bin_dir / "lathe", "cuda:0", True, {"LATHE_CUDA_LIBRARY": library})


@pytest.fixture
def turing(cuda):
    """sm_75 has a smaller matrix instruction, and no asynchronous copies."""
    return Gpu(cuda.program, "cuda:0", True, cuda.env | {"STAND_IN_CUDA_SM": 75})


@pytest.fixture
def metal(bin_dir):
    library = bin_dir.parent / "stand-ins/libmetal-shim.so"
    return Gpu(bin_dir / "lathe", "metal", True, {"LATHE_METAL_LIBRARY": library})


@pytest.fixture
def vulkan(bin_dir, tmp_path):
    """Debian's lavapipe. A test that uses it fails unless the validation layer is silent."""
    with Lavapipe(bin_dir, tmp_path) as lavapipe:
        yield Gpu(bin_dir / "lathe", "vulkan:0", False, lavapipe.env())


@pytest.fixture
def vulkan_matrix(bin_dir, tmp_path):
    with Lavapipe(bin_dir, tmp_path, "conda") as lavapipe:
        yield Gpu(bin_dir / "lathe", "vulkan:0", True, lavapipe.env())


@pytest.fixture(params=["cuda", "vulkan", "metal"])
def gpu(request):
    """One of each API, unless the test names others."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def quantized(tmp_path_factory):
    """Every quantized format, and a tied head that fills no tile."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 331}
    folder = tmp_path_factory.mktemp("quantized") / "model"
    tiny_checkpoint(folder, num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    return Subject.gguf(folder, lambda name: QUANTIZED[name.split(".")[-2]])


@pytest.fixture(scope="session")
def floats(tmp_path_factory):
    """Every float format, with biases, and a launch whose weights are partly quantized."""
    folder = tmp_path_factory.mktemp("floats") / "model"
    tiny_checkpoint(folder, attention_bias=True, mlp_bias=True)
    formats = {"attn_q": "f16", "attn_k": "f32", "attn_v": "q8_0", "output": "f16"}
    return Subject.gguf(folder, lambda name: formats.get(name.split(".")[-2], "bf16"))


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The cheapest model with integer dot products."""
    folder = tmp_path_factory.mktemp("small") / "model"
    return Subject.gguf(tiny_checkpoint(folder, num_hidden_layers=2), "q4_0")


@pytest.fixture(scope="session")
def deep(tmp_path_factory):
    """The same kernels, with enough layers to outweigh the buffers."""
    folder = tmp_path_factory.mktemp("deep") / "model"
    return Subject.gguf(tiny_checkpoint(folder, num_hidden_layers=16), "q4_0")
