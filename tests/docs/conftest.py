"""Tiny models and other files, for the names that the manual's examples use."""

import json

import pytest
import torch

from tests.dflash.reference import write_dflash
from tests.docs.reader import Reader
from tests.families.table import QWEN35, QWEN_MOE
from tests.frontends import mock_hub
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.gguf_files import write_gguf
from tests.helpers.hub import SMOLLM2
from tests.helpers.mtp import add_head
from tests.helpers.prequantized import LINEAR, Gptq, quantize
from tests.helpers.prose import manual

# The sparse formats need widths that are multiples of 64, and an example asks for this context.
CHAT = {"tokenizer": True, "intermediate_size": 128, "max_position_embeddings": 8192}


@pytest.fixture(scope="session")
def shelf(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture(scope="session")
def dense(shelf):
    return tiny_checkpoint(shelf / "dense", dtype=torch.bfloat16, **CHAT)


@pytest.fixture(scope="session")
def config(dense):
    return dense / "config.json"


@pytest.fixture(scope="session")
def dense_gguf(dense, shelf):
    return write_gguf(dense, shelf / "dense.gguf", "q8_0")


@pytest.fixture(scope="session")
def wide_gguf(shelf):
    """Wide enough for the K types, without which a budget of 4.5 bits is too small."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    return write_gguf(tiny_checkpoint(shelf / "wide", **CHAT | sizes), shelf / "wide.gguf", "f16")


@pytest.fixture(scope="session")
def mixture_gguf(shelf):
    experts = QWEN_MOE | {"num_experts_per_tok": 4, "head_dim": 16}
    folder = tiny_checkpoint(shelf / "mixture", family="qwen3_moe", **CHAT | experts)
    return write_gguf(folder, shelf / "mixture.gguf", "q8_0")


@pytest.fixture(scope="session")
def headed(shelf):
    """It has an MTP head."""
    folder = tiny_checkpoint(
        shelf / "headed", family="qwen3_5_text", tokenizer=True, head_dim=32, **QWEN35
    )
    add_head(folder)
    return folder


@pytest.fixture(scope="session")
def dflash(headed, shelf):
    return write_dflash(shelf / "dflash", headed)


@pytest.fixture(scope="session")
def prequantized(shelf):
    folder = tiny_checkpoint(shelf / "prequantized", **CHAT)
    quantize(folder, dict.fromkeys(LINEAR, Gptq(4, 32)))
    return folder


@pytest.fixture(scope="session")
def artifact(lathe, dense_gguf, shelf):
    lathe("compile", dense_gguf, "-o", shelf / "dense.lathe")
    return shelf / "dense.lathe"


def written(path, text):
    path.write_text(text)
    return path


@pytest.fixture(scope="session")
def dump(lathe, dense, shelf):
    return written(shelf / "dump", lathe("inspect", dense, "--stage", "import").stdout)


@pytest.fixture(scope="session")
def ids(shelf):
    return written(shelf / "ids", "5 6 7 8 9 10\n")


@pytest.fixture(scope="session")
def report(shelf):
    return written(shelf / "report", json.dumps({"emulated": True}))


@pytest.fixture(scope="session")
def prompt(shelf):
    return written(shelf / "prompt", manual()[:200])


@pytest.fixture(scope="session")
def text(shelf):
    return written(shelf / "text", manual()[:2000])


@pytest.fixture
def reader(bin_dir, dense, tmp_path, monkeypatch):
    """Its hub is a mock, which has a tiny model under the name of the manual's real one."""
    monkeypatch.setattr(mock_hub, "REPO", SMOLLM2)
    with mock_hub.MockHub().running() as hub:
        hub.files = {path.name: path.read_bytes() for path in dense.iterdir()}
        with Reader(tmp_path, bin_dir, hub.environment(tmp_path / "hub")) as reader:
            yield reader
