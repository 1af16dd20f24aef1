"""Converts checkpoints to GGUF, following the conventions of llama.cpp's converter."""

import json
import re
import zlib

import gguf
import numpy as np
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file

from tests.helpers import gguf_layouts, llama_cpp, reference

ALWAYS_F32 = re.compile(r"bias|ffn_gate_inp|conv1d|position_embd")


def write_gguf(folder, path, formats="f32", extra=(), keys=None):
    """Converts the checkpoint in `folder`, with its tokenizer if it has one, and returns `path`.

    `formats` names the type of the matrices, such as "q4_k", or is a function from a matrix's
    GGUF name to that. `extra` holds further tensors, as pairs of a name and an array, and `keys`
    further settings.
    """
    config = transformers.AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(path, gguf_layouts.ARCHITECTURES[config.model_type])
    for key, value in (gguf_layouts.settings(config) | (keys or {})).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else None
        writer.add_key_value(
            f"{writer.arch}.{key}", value, kind or gguf.GGUFValueType.get_type(value)
        )
    _add_tokenizer(writer, folder, config)
    if (divisors := gguf_layouts.rope_divisors(config)) is not None:
        writer.add_tensor("rope_freqs.weight", divisors)
    for original, tensor in _tensors(folder, config).items():
        converted = gguf_layouts.converted(config, original, tensor.float().numpy())
        for name, values in gguf_layouts.arranged(config, original, converted).items():
            values = np.ascontiguousarray(values)
            if values.ndim == 1 or ALWAYS_F32.search(name):
                writer.add_tensor(name, values)
            else:
                kind = Type[(formats if isinstance(formats, str) else formats(name)).upper()]
                rows = _encode(values.reshape(-1, values.shape[-1]), kind)
                writer.add_tensor(name, rows.reshape(*values.shape[:-1], -1), raw_dtype=kind)
    for name, values in extra:
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def load_gguf_weights(model, path):
    """Gives a transformers model the file's matrices, as the gguf package decodes them.

    Returns the type of each, by the model's name for it.
    """
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    types = {}
    for original, weight in reference.weights(model).items():
        if weight.ndim == 1:
            continue
        places = np.arange(weight.numel()).reshape(weight.shape)
        for name, part in gguf_layouts.arranged(model.config, original, places).items():
            types[original] = kind = stored[name].tensor_type
            values = gguf.quants.dequantize(stored[name].data, kind)
            weight.view(-1)[part.ravel()] = torch.tensor(values).ravel()
    return types


def _tensors(folder, config):
    """A Llama's come straight from the file, so that a test may leave one out or add one."""
    if config.model_type in ("llama", "mistral"):
        return load_file(folder / "model.safetensors")
    return reference.weights(reference.load_model(folder))


def _encode(values, kind):
    if kind.name.startswith(("IQ1", "IQ2", "IQ3")):  # Their encoders take seconds to start.
        return _random_blocks(values, kind)
    try:
        return gguf.quants.quantize(values, kind)
    except NotImplementedError:
        return llama_cpp.quantize_matrix(values, kind)


def _random_blocks(values, kind):
    """A random matrix with the shape of `values`, and weights of about their size."""
    random = np.random.default_rng(zlib.crc32(values.tobytes()))
    count, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (4096, size), np.uint8)
    with np.errstate(all="ignore"):
        ratio = gguf.quants.dequantize(blocks, kind).std(axis=1) / values.std()
    fitting = blocks[(ratio > 0.5) & (ratio < 1.5)]
    return random.choice(fitting, values.size // count).reshape(len(values), -1)


def _add_tokenizer(writer, folder, config):
    """Knows only tokenizers like SmolLM2's."""
    if not (folder / "tokenizer.json").exists():
        writer.add_tokenizer_model("none")
        return
    spec = json.loads((folder / "tokenizer.json").read_text())
    tokens = [f"[PAD{index}]" for index in range(config.vocab_size)]
    types = [gguf.TokenType.UNUSED] * config.vocab_size
    for text, index in spec["model"]["vocab"].items():
        tokens[index], types[index] = text, gguf.TokenType.NORMAL
    for added in spec["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], types[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
