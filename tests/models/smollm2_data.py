"""The files and the text on which lathe and llama.cpp are both measured."""

import hashlib
from pathlib import Path

import gguf
import tokenizers

from tests.helpers import llama_cpp
from tests.helpers.gguf_files import write_gguf
from tests.helpers.prose import manual

LLAMA_CPP_RECORD = Path(__file__).with_name("llama_cpp_kl.json")
RECIPES = ["F16", "Q8_0", "Q4_0", "Q4_K_M"]
WINDOWS, WINDOW_TOKENS = 16, 512


def text_windows(original, count=WINDOWS):
    """Separate sequences from all through the text."""
    ids = tokenizers.Tokenizer.from_file(str(original / "tokenizer.json")).encode(manual()).ids
    starts = (index * len(ids) // count for index in range(count))
    return [ids[start : start + WINDOW_TOKENS] for start in starts]


def write_ggufs(original, folder):
    """The path of a file for each of RECIPES."""
    f16 = write_gguf(original, folder / "F16.gguf", "f16")
    return {"F16": f16} | {
        recipe: llama_cpp.quantize(f16, folder / f"{recipe}.gguf", recipe) for recipe in RECIPES[1:]
    }


def fingerprint(path, windows):
    """Identifies the weights and the tokens of a measurement."""
    digest = hashlib.sha256(repr(windows).encode())
    for tensor in sorted(gguf.GGUFReader(path).tensors, key=lambda tensor: tensor.name):
        digest.update(tensor.data)
    return digest.hexdigest()
