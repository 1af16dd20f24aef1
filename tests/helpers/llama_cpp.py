"""The llama.cpp of the test environment, as an independent encoder and reader of GGUF files."""

import ctypes
import io
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np

PREFIX = Path(sys.prefix)
LIBRARY = PREFIX / "lib/libllama.so"
INT, POINTER = ctypes.c_int32, ctypes.c_void_p


def run_tool(name, *args):
    """Runs a program such as llama-gguf-split, and returns its standard output."""
    result = subprocess.run([PREFIX / "bin" / name, *map(str, args)], capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


def quantize(source, path, recipe):
    """Quantizes a GGUF file by a recipe such as "Q4_K_M", and returns `path`."""
    run_tool("llama-quantize", source, path, recipe)
    return path


def quantize_matrix(values, kind, importance=None):
    """The bytes of a matrix in a ggml type, a row for each row. `importance` is by column."""
    encode = ctypes.CDLL(PREFIX / "lib/libggml-base.so").ggml_quantize_chunk
    encode.argtypes = [INT, POINTER, POINTER, *[ctypes.c_int64] * 3, POINTER]
    values = np.ascontiguousarray(values, np.float32)
    blocks = np.empty(gguf.quants.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    columns = None if importance is None else np.ascontiguousarray(importance, np.float32).ctypes
    encode(kind, values.ctypes.data, blocks.ctypes.data, 0, *values.shape, columns)
    return blocks


def logits_in_a_process(library, path, tokens):
    """Apart from the tests, because llama.cpp aborts on some files that it cannot run."""
    command = [sys.executable, __file__, library, path, *tokens]
    result = subprocess.run(list(map(str, command)), capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    return np.load(io.BytesIO(result.stdout))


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
    library, path, *tokens = sys.argv[1:]
    saved = io.BytesIO()
    np.save(saved, logits(open_library(library), Path(path), list(map(int, tokens))))
    sys.stdout.buffer.write(saved.getvalue())
