"""lathe/lathe.h as ctypes sees it, which releases the GIL for each call."""

import contextlib
import ctypes
import importlib
import os
from ctypes import c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("LATHE_LIBRARY_DIR") or Path(__file__).parent / "lib").resolve()

INVALID_ARGUMENT, OUT_OF_RANGE = 3, 4
FINISH_NONE, FINISH_STOP = 0, 1

NoticeCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)
DownloadCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_int64, c_int64)


class InfoStruct(ctypes.Structure):
    _fields_ = [
        ("vocabulary", c_int64),
        ("context", c_int64),
        ("has_tokenizer", c_int32),
        ("has_chat_template", c_int32),
        ("device", c_char_p),
        ("prefill_device", c_char_p),
        ("compile_seconds", c_double),
        ("load_seconds", c_double),
    ]


class TextStruct(ctypes.Structure):
    _fields_ = [
        ("text", c_void_p),
        ("size", c_size_t),
        ("tokens", ctypes.POINTER(c_int32)),
        ("token_count", c_size_t),
    ]


class ReplyStruct(TextStruct):
    _fields_ = [
        ("finish_reason", c_int32),
        ("seed", c_uint64),
        ("computed_tokens", c_size_t),
        ("prefill_seconds", c_double),
        ("decode_seconds", c_double),
    ]


_P, _N = c_void_p, c_size_t
# Each function's result, and then its parameters.
_SIGNATURES: dict[str, list[Any]] = {
    "version": [c_char_p],
    "error_code": [c_int32, _P],
    "error_message": [c_char_p, _P],
    "error_free": [None, _P],
    "control_new": [_P, NoticeCallback, DownloadCallback, _P, _P],
    "control_cancel": [None, _P],
    "control_free": [None, _P],
    "model_load": [_P, _P, _P, _P, _P],
    "model_info": [_P, _P, _P],
    "model_close": [None, _P],
    "model_free": [None, _P],
    "tokenize": [_P, _P, _P, _N, _P],
    "detokenize": [_P, _P, _P, _N, _P],
    "chat_prompt": [_P, _P, _P, _N, _P, _P],
    "text_free": [None, _P],
    "cache_new": [_P, _P, _P],
    "cache_free": [None, _P],
    "logits": [_P, _P, _P, _P, _N, _N, _P, _P, _N],
    "generation_new": [_P, _P, _P, _P, _N, _P, _P],
    "generation_next": [_P, _P, _P, _P],
    "generation_finish": [_P, _P, _P, _P],
    "generation_free": [None, _P],
    "compile": [_P, _P, _P, _P, _P],
    "print_ir": [_P, _P, _P, _P, _P, _P],
}


def _open() -> ctypes.CDLL:
    # A wheel has one library. Elsewhere the compiler's brings the runtime's with it.
    paths = [*FOLDER.glob("liblathe.so"), *sorted(FOLDER.glob("liblathe-compiler.so*"))]
    if not paths:
        raise ImportError(
            f"lathe's library is not in {FOLDER}; install the lathe-llm wheel, "
            "or set LATHE_LIBRARY_DIR to the lib folder of a build"
        )
    # A build's library links the system's OpenSSL. Coming first, that would be given to a Python
    # that has a newer one, as conda's does.
    with contextlib.suppress(ImportError):
        importlib.import_module("ssl")
    try:
        opened = ctypes.CDLL(str(paths[0]))
        for name, (result, *parameters) in _SIGNATURES.items():
            function = getattr(opened, f"lathe_{name}")
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:
        raise ImportError(f"cannot use {paths[0]}: {error}; build or install it again") from None
    return opened


library = _open()
