"""Compiles language models for this machine, and runs them.

    with lathe.load("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
        print(model.chat([{"role": "user", "content": "What is a lathe?"}]).text)

The names in `__all__` are the public API.
"""

from . import _library
from ._compiler import compile, ir, load
from ._errors import Error, InputError
from ._model import Cache, Info, Model
from ._options import ChatOptions, CompileOptions, GenerateOptions, IrOptions, LoadOptions
from ._reply import Reply, Stream

__all__ = [
    "Cache",
    "ChatOptions",
    "CompileOptions",
    "Error",
    "GenerateOptions",
    "Info",
    "InputError",
    "IrOptions",
    "LoadOptions",
    "Model",
    "Reply",
    "Stream",
    "compile",
    "ir",
    "load",
]

__version__: str = _library.library.lathe_version().decode()
