"""Measures llama.cpp's KL divergence on SmolLM2's GGUF files, and writes llama_cpp_kl.json.

The figures are recorded because the test environment's llama.cpp is built without AVX, and takes
over half an hour. A build for the CPU at hand takes a few minutes:

    build/env/bin/python -m tests.models.record_llama_cpp path/to/libllama.so
"""

import argparse
import ctypes
import json
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np

from tests.helpers import hub, reference
from tests.helpers.llama_cpp import INT, POINTER
from tests.models import smollm2_data


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("library", type=Path, help="a build's libllama.so")
    library = parser.parse_args().library.resolve()
    lib = open_library(library)
    original = hub.download_smollm2()
    windows = smollm2_data.text_windows(original)
    model = reference.load_model(original)
    expected = [reference.logits(model, window) for window in windows]
    record = {"library": library.name}
    with tempfile.TemporaryDirectory() as folder:
        for recipe, path in smollm2_data.write_ggufs(original, Path(folder)).items():
            actual = (logits(lib, path, window) for window in windows)
            record[recipe] = {
                "inputs": smollm2_data.fingerprint(path, windows),
                "kl": statistics.mean(map(reference.mean_kl, expected, actual)),
            }
    smollm2_data.LLAMA_CPP_RECORD.write_text(json.dumps(record, indent=2) + "\n")


def logits(lib, path, tokens):
    """llama.cpp's logits on its CPU back end, with its default settings, for up to 512 tokens.

    llama-perplexity would score only the second half of them.
    """
    model = lib.llama_model_load_from_file(bytes(path), lib.llama_model_default_params())
    assert model, f"llama.cpp cannot load {path}"
    context = lib.llama_init_from_model(model, lib.llama_context_default_params())
    threads = len(os.sched_getaffinity(0))
    lib.llama_set_n_threads(context, threads, threads)
    ids, wanted = np.array(tokens, np.int32), np.ones(len(tokens), np.int8)
    batch = _Batch(count=len(ids), tokens=ids.ctypes.data, wants_logits=wanted.ctypes.data)
    assert lib.llama_decode(context, batch) == 0
    shape = len(ids), lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
    result = np.ctypeslib.as_array(lib.llama_get_logits(context), shape).copy()
    lib.llama_free(context)
    lib.llama_model_free(model)
    return result


class _Defaults(ctypes.Structure):
    """Room for a structure of parameters that is only handed back to the library."""

    _fields_ = [("opaque", ctypes.c_uint64 * 64)]


class _Batch(ctypes.Structure):
    _fields_ = [
        ("count", INT),
        ("tokens", POINTER),
        ("optional", POINTER * 4),
        ("wants_logits", POINTER),
    ]


def open_library(path):
    lib = ctypes.CDLL(path)
    for name, result, *parameters in [
        ("ggml_backend_reg_by_name", POINTER, ctypes.c_char_p),
        ("ggml_backend_unload", None, POINTER),
        ("llama_context_default_params", _Defaults),
        ("llama_decode", INT, POINTER, _Batch),
        ("llama_free", None, POINTER),
        ("llama_get_logits", ctypes.POINTER(ctypes.c_float), POINTER),
        ("llama_init_from_model", POINTER, POINTER, _Defaults),
        ("llama_model_default_params", _Defaults),
        ("llama_model_free", None, POINTER),
        ("llama_model_get_vocab", POINTER, POINTER),
        ("llama_model_load_from_file", POINTER, ctypes.c_char_p, _Defaults),
        ("llama_set_n_threads", None, POINTER, INT, INT),
        ("llama_vocab_n_tokens", INT, POINTER),
    ]:
        function = getattr(lib, name)
        function.restype, function.argtypes = result, parameters
    lib.llama_backend_init()
    # These would take the prompt's matmuls, and compute them in floats, unlike the CPU kernels.
    for name in b"BLAS", b"Vulkan":
        if backend := lib.ggml_backend_reg_by_name(name):
            lib.ggml_backend_unload(backend)
    return lib


if __name__ == "__main__":
    main()
