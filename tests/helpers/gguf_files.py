"""Converts Llama checkpoints to GGUF, following the conventions of llama.cpp's converter."""

import json
import zlib

import gguf
import numpy as np
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from tests.helpers import llama_cpp


def write_gguf(folder, path, formats="f32", extra=()):
    """Converts the checkpoint in `folder`, with its tokenizer if it has one, and returns `path`.

    `formats` names the type of the matrices, such as "q4_k", or is a function from a matrix's
    GGUF name to that. `extra` holds further tensors, as pairs of a name and an array.
    """
    config = transformers.AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(path, "llama")
    _add_hyperparameters(writer, config)
    _add_rope(writer, config)
    _add_tokenizer(writer, folder, config)
    names = _name_map(config)
    for original, tensor in load_file(folder / "model.safetensors").items():
        name = names.get_name(original, try_suffixes=(".weight", ".bias"))
        values = tensor.float().numpy()
        if _is_rotated(name):
            values = _transpose_heads(values, 2, config.head_dim // 2)
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            kind = Type[(formats if isinstance(formats, str) else formats(name)).upper()]
            writer.add_tensor(name, _encode(values, kind), raw_dtype=kind)
    for name, values in extra:
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@torch.no_grad()
def load_gguf_weights(model, path):
    """Gives a transformers model the file's weights, as the gguf package decodes them.

    Returns the type of each parameter, by the model's name for it.
    """
    names = _name_map(model.config)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    types = {}
    for original, parameter in model.named_parameters():
        tensor = stored[names.get_name(original, try_suffixes=(".weight", ".bias"))]
        values = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        if _is_rotated(tensor.name):
            values = _transpose_heads(values, model.config.head_dim // 2, 2)
        parameter.copy_(torch.tensor(values))
        types[original] = tensor.tensor_type
    return types


def _name_map(config):
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)


def _is_rotated(name):
    return ".attn_q." in name or ".attn_k." in name


def _transpose_heads(values, rows, columns):
    """Rope pairs a head's halves in Hugging Face layout, and neighbouring rows in GGUF."""
    heads = values.reshape(-1, rows, columns, *values.shape[1:])
    return heads.swapaxes(1, 2).reshape(values.shape)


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


def _add_hyperparameters(writer, config):
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_rope(writer, config):
    rope = config.rope_parameters
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(rope["rope_theta"])
    match rope["rope_type"]:
        case "default":
            pass
        case "llama3":
            scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](config)
            plain = rope["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
            writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())
        case kind:
            writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
            writer.add_rope_scaling_factor(rope["factor"])
            if kind == "yarn":
                writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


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
