"""Tokenizers and checkpoints of any size that are quick to write. The weights are holes."""

import functools
import itertools
import json
import math
import string
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import gguf

from tools.benchmarks.shapes import Shape
from tools.benchmarks.vocabulary import TEMPLATE

CONTROL_TOKEN = "<|endoftext|>"
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SHARD_TENSORS = 500
HUGGING_FACE_NAMES = {
    "token_embd": "model.embed_tokens",
    "output": "lm_head",
    "output_norm": "model.norm",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_gate_inp": "mlp.gate",
    **{f"attn_{x}": f"self_attn.{x}_proj" for x in "qkv"},
    **{f"attn_{x}_norm": f"self_attn.{x}_norm" for x in "qk"},
    **{f"ffn_{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")},
    **{f"ffn_{x}_exps": f"mlp.experts.{{}}.{x}_proj" for x in ("gate", "up", "down")},
}


def short_and_long_words() -> Iterator[str]:
    """Each is an earlier one and a letter. Past the short ones, nearly all have five letters, so a
    vocabulary of ten times the tokens has ten times the bytes."""
    letters = string.ascii_lowercase
    for length in 2, 3:
        yield from map("".join, itertools.product(letters, repeat=length))
    for stem in map("".join, itertools.product(letters, repeat=4)):
        yield from [stem, *(stem + letter for letter in letters)]


@functools.lru_cache(3)
def merged_words(count: int, doubled: str) -> tuple[list[str], list[str]]:
    """Tokens of several characters, and their merges. Runs of each of `doubled` merge too."""
    halves = [character * 2**n for character in doubled for n in range(5)]
    plain = list(itertools.islice(short_and_long_words(), count - len(halves)))
    merges = [f"{half} {half}" for half in halves] + [f"{w[:-1]} {w[-1]}" for w in plain]
    return [half * 2 for half in halves] + plain, merges


def byte_level_vocabulary(size: int) -> tuple[list[str], list[str]]:
    alphabet = list(gguf.vocab.bytes_to_unicode().values())
    tokens, merges = merged_words(size - len(alphabet) - 1, "ĠĊ")
    return [CONTROL_TOKEN, *alphabet, *tokens], merges


def write_tokenizer_json(folder: Path, size: int) -> Path:
    """As Qwen's: NFC, a splitting pattern, and BPE over bytes."""
    tokens, merges = byte_level_vocabulary(size)
    split = {"type": "Split", "pattern": {"Regex": QWEN_SPLIT}, "behavior": "Isolated"}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    vocabulary = dict(zip(tokens, itertools.count()))
    content = {
        "added_tokens": [{"id": 0, "content": CONTROL_TOKEN, "special": True}],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]},
        "decoder": to_bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(content))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))
    return folder


def write_byte_level_gguf(folder: Path, size: int) -> Path:
    tokens, merges = byte_level_vocabulary(size)
    kinds = [gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * (size - 1)
    keys = {"model": "gpt2", "pre": "qwen2", "tokens": tokens, "merges": merges}
    return write_tokenizer_gguf(folder, {**keys, "token_type": kinds})


def write_sentencepiece_gguf(folder: Path, size: int) -> Path:
    """As Llama 2's, which merges over the whole text, and by scores."""
    kinds = {"<unk>": gguf.TokenType.UNKNOWN}
    kinds |= dict.fromkeys(["<s>", "</s>", CONTROL_TOKEN], gguf.TokenType.CONTROL)
    kinds |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    kinds |= dict.fromkeys("▁7\n" + string.ascii_lowercase, gguf.TokenType.NORMAL)
    kinds |= dict.fromkeys(merged_words(size - len(kinds), "▁7\n")[0], gguf.TokenType.NORMAL)
    scores = list(map(float, range(0, -size, -1)))
    keys = {"model": "llama", "tokens": list(kinds), "token_type": list(kinds.values())}
    return write_tokenizer_gguf(folder, {**keys, "scores": scores})


def write_tokenizer_gguf(folder: Path, keys: dict[str, Sequence[object]]) -> Path:
    """The gguf package would take longer over a million tokens than the whole benchmark."""

    def text(value: str) -> bytes:
        return len(data := value.encode()).to_bytes(8, "little") + data

    def typed(value: Sequence[object]) -> bytes:
        types = gguf.GGUFValueType
        if isinstance(value, str):
            return struct.pack("<I", types.STRING) + text(value)
        kind = types.get_type(value[0])
        head = struct.pack("<IIQ", types.ARRAY, kind, len(value))
        if kind == types.STRING:
            return head + b"".join([text(str(item)) for item in value])
        return head + struct.pack(f"<{len(value)}{'f' if kind == types.FLOAT32 else 'i'}", *value)

    entries = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    entries |= {"general.architecture": "llama", "tokenizer.chat_template": TEMPLATE}
    body = b"".join(text(key) + typed(value) for key, value in entries.items())
    path = folder / "tokenizer.gguf"
    path.write_bytes(struct.pack("<4sIQQ", b"GGUF", 3, 0, len(entries)) + body)
    return path


def hugging_face_tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each expert's matrices are tensors of their own, as they are published."""
    for name, size in shape.tensors():
        *layer, module = name.split(".")
        prefix = f"model.layers.{layer[1]}." if layer else ""
        full = f"{prefix}{HUGGING_FACE_NAMES[module]}.weight"
        if len(size) == 3:
            yield from ((full.format(expert), size[1:]) for expert in range(size[0]))
        else:
            yield full, size


def write_safetensors(folder: Path, shape: Shape) -> Path:
    """A Llama, or with experts a Qwen3 mixture, in indexed shards of BF16."""
    files = {}
    for number, shard in enumerate(itertools.batched(hugging_face_tensors(shape), SHARD_TENSORS)):
        path, header, end = folder / f"shard-{number}.safetensors", {}, 0
        for name, size in shard:
            start, end = end, end + 2 * math.prod(size)
            header[name] = {"dtype": "BF16", "shape": size, "data_offsets": [start, end]}
            files[name] = path.name
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with path.open("wb") as file:
            file.truncate(file.write(struct.pack("<Q", len(text)) + text) + end)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    experts = {
        "model_type": "qwen3_moe",
        "num_experts": shape.experts,
        "num_experts_per_tok": shape.chosen,
        "moe_intermediate_size": shape.expert_ffn,
    }
    config = {
        "model_type": "llama",
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.ffn,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_size,
        "tie_word_embeddings": shape.tied,
        **(experts if shape.experts else {}),
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder
