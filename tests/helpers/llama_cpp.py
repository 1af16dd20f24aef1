"""The llama.cpp of the test environment, as an independent encoder."""

import ctypes
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np

PREFIX = Path(sys.prefix)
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


def quantize_matrix(values, kind):
    """The bytes of a matrix in a ggml type, a row for each row."""
    encode = ctypes.CDLL(PREFIX / "lib/libggml-base.so").ggml_quantize_chunk
    encode.argtypes = [INT, POINTER, POINTER, *[ctypes.c_int64] * 3, POINTER]
    values = np.ascontiguousarray(values, np.float32)
    blocks = np.empty(gguf.quants.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    encode(kind, values.ctypes.data, blocks.ctypes.data, 0, *values.shape, None)
    return blocks
