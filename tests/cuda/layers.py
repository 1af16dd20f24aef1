"""One layer at a real model's size, as a GGUF file of holes: compiling reads no weights."""

import math
import os

import gguf


def write_layer(path, hidden, ffn, heads, kv_heads, *, qk, v, output, gate_up, down, head):
    """The keywords name each matrix's format. Returns `path`."""
    vocabulary, kv = 128_256, hidden // heads * kv_heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(vocabulary)
    writer.add_context_length(8192)
    writer.add_block_count(1)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(ffn)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    total = 0
    for name, shape, format_name in [
        ("token_embd", (vocabulary, hidden), head),
        ("blk.0.attn_q", (hidden, hidden), qk),
        ("blk.0.attn_k", (kv, hidden), qk),
        ("blk.0.attn_v", (kv, hidden), v),
        ("blk.0.attn_output", (hidden, hidden), output),
        ("blk.0.ffn_gate", (ffn, hidden), gate_up),
        ("blk.0.ffn_up", (ffn, hidden), gate_up),
        ("blk.0.ffn_down", (hidden, ffn), down),
        *[(f"{part}_norm", (hidden,), "f32") for part in ("blk.0.attn", "blk.0.ffn", "output")],
    ]:
        kind = gguf.GGMLQuantizationType[format_name.upper()]
        size = math.prod(gguf.quants.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor_info(f"{name}.weight", shape, None, size, raw_dtype=kind)
        total += size + writer.data_alignment
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + total)
    return path


def small_layer(folder):
    """Llama 3.2 1B's shapes as Q4_K_M."""
    formats = {"output": "q4_k", "gate_up": "q4_k", "down": "q6_k", "head": "q6_k"}
    return write_layer(folder / "small.gguf", 2048, 8192, 32, 8, qk="q4_k", v="q6_k", **formats)


def large_layer(folder):
    """Llama 3.1 8B's shapes, whose heads are twice as long, in other formats."""
    formats = {"output": "q8_0", "gate_up": "q4_0", "down": "q5_k", "head": "f16"}
    return write_layer(folder / "large.gguf", 4096, 14336, 32, 8, qk="bf16", v="bf16", **formats)


def float_layer(folder):
    """Llama 3.2 1B's shapes as F16, for --quantize."""
    formats = dict.fromkeys(["qk", "v", "output", "gate_up", "down", "head"], "f16")
    return write_layer(folder / "floats.gguf", 2048, 8192, 32, 8, **formats)
