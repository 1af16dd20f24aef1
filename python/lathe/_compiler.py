"""From a model's files to a running model, an artifact or IR."""

from ._calls import c_path, c_string, call, interruptibly, make, make_text
from ._model import Model
from ._options import CompileOptions, IrOptions, LoadOptions, StrPath, check_names, encode
from ._typing import Unpack


def load(model: StrPath, /, **options: Unpack[LoadOptions]) -> Model:
    """Compiles a model for this machine, unless the compile cache has it, and loads it.

    `model` is a GGUF file, a folder in Hugging Face layout, a .lathe artifact, or a hub name
    `owner/repo[:file-or-quant]`, which is downloaded.
    """
    check_names(options, LoadOptions)
    request = c_path(model), encode(options, LoadOptions)
    return Model(interruptibly(lambda control: make("model", "model_load", *request, control)))


def compile(model: StrPath, /, *, output: StrPath, **options: Unpack[CompileOptions]) -> None:
    """Writes a self-contained .lathe artifact: whole, or not at all."""
    check_names(options, CompileOptions)
    request = c_path(model), c_path(output), encode(options, CompileOptions)
    interruptibly(lambda control: call("compile", *request, control))


def ir(model: StrPath, /, *, stage: str = "graph", **options: Unpack[IrOptions]) -> str:
    """The model's IR at import, graph, kernel, plan, llvm, asm, simt, ptx, spirv or msl."""
    check_names(options, IrOptions)
    request = c_path(model), c_string(stage), encode(options, IrOptions)
    return interruptibly(lambda control: make_text("print_ir", *request, control))[0]
