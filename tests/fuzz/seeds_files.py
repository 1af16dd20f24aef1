"""Writes the seeds of the gguf, safetensors, config and artifact fuzzers, from the tests' models.

python -m tests.fuzz.seeds_files LATHE

support/input_folder.h says how an input stands for files.
"""

import dataclasses
import json
import re
import struct
import sys
import tempfile
from pathlib import Path

import gguf
import torch

from tests.dflash.reference import write_dflash
from tests.families import test_rotation
from tests.families.subjects import save_family
from tests.families.table import EVERY, FAMILIES, mixed_formats
from tests.frontends import model_files
from tests.fuzz.small_programs import pack, small_programs
from tests.helpers import checkpoints, gguf_files, mtp
from tests.helpers.cli import Lathe
from tests.helpers.prequantized import Awq, Fp8, Gptq, Mlx, quantize

CORPUS = Path(__file__).parent / "corpus"
SMALL = {"vocab_size": 8, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
SMALLER = {"num_local_experts": 2, "num_experts": 4, "n_routed_experts": 4, "n_group": 2}
SMALLER |= {"num_key_value_heads": 2, "kv_lora_rank": 32, "q_lora_rank": 32, "index_n_heads": 2}
SMALLER |= {"v_head_dim": 32, "topk_group": 1, "num_experts_per_tok": 2}
# The frontends only rename these tensors.
PLAIN = re.compile(
    r"norm|ln_|[kvo]_proj\.weight|attn_[kvo]\w*\.weight|in_proj|ssm_[^c]|vision|visual"
)
SCHEMES = {
    "mlx": Mlx(4, 32),
    "gptq": Gptq(3, 32, desc_act=True),
    "awq": Awq(32),
    "fp8": Fp8((16, 32)),
    "fp8_rows": Fp8(None, per_row=True),
}
SIDE_FILES = {
    "generation_config.json": {"do_sample": True, "top_k": 5, "eos_token_id": [1, 2]}
    | {"stop_strings": ["a"], "suppress_tokens": [3], "temperature": 0.5},
    "tokenizer_config.json": {"chat_template": [{"name": "default", "template": "a"}]}
    | {"eos_token": {"content": "</s>"}, "extra_special_tokens": {"image_token": "<i>"}}
    | {"tokenizer_class": "LlamaTokenizer"},
    "special_tokens_map.json": {"bos_token": "<s>", "unk_token": None},
    "chat_template.json": {"chat_template": "b"},
}
GGUF_TEXT = {
    "general.sampling.temp": 0.5,
    "tokenizer.chat_template": "a",
    "tokenizer.chat_template.tool_use": "b",
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "a"],
    "tokenizer.ggml.scores": [0.0, 0.0, 0.0, -1.0],
    "tokenizer.ggml.token_type": [2, 3, 3, 1],
    "tokenizer.ggml.suppress_tokens": [1],
}


def save(fuzzer, name, *parts):
    (CORPUS / fuzzer).mkdir(parents=True, exist_ok=True)
    (CORPUS / fuzzer / name).write_bytes(b"".join(parts))


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def file(heading, content):
    return f"\n==> {heading}\n".encode() + content


def block(*parts):
    return b"<[" + b"".join(parts) + b"]>"


def integer(value):
    return struct.pack("<Q", value)


def small_family(name, folder):
    config = EVERY[name].config
    sizes = SMALL | {key: value for key, value in SMALLER.items() if config.get(key)}
    if name == "gpt2":
        sizes["n_inner"] = 32
    family = dataclasses.replace(EVERY[name], config=config | sizes)
    return save_family(family, folder / name)


def config_of(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    unread = re.compile(
        "dropout|pdrop|architectures|s_version|initializer|use_cache|summary|vision"
    )
    return compact({key: value for key, value in config.items() if not unread.search(key)})


def tensors_of(folder, stem="model"):
    """Those that the frontends do something with, in two layers at most."""
    content = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    lines = []
    for name, entry in json.loads(content[8:end]).items():
        if name == "__metadata__" or PLAIN.search(name) or re.search(r"layers\.[3-9]", name):
            continue
        line = " ".join(map(str, [name.removeprefix("model."), entry["dtype"], *entry["shape"]]))
        # Two groups of columns, which alternate.
        lines.append(line + ("=\0\0\0\0\1\0\0\0" if name.endswith("g_idx") else ""))
    return file(f"{stem}.tensors", "\n".join(lines).encode())


def gguf_of(path, name="model.gguf"):
    """Without the tensors that are only renamed, and with zeros for all values but rope's."""
    reader, writer = gguf.GGUFReader(path), gguf.GGUFWriter(path.with_suffix(".seed"), "")
    writer.kv_data[0].clear()
    for key, field in reader.fields.items():
        if not key.startswith("GGUF."):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        if not PLAIN.search(tensor.name) and not re.match(r"blk\.[3-9]", tensor.name):
            data = tensor.data.copy()
            if tensor.name != "rope_freqs.weight":
                data[...] = 0
            writer.add_tensor(tensor.name, data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    content = writer.path.read_bytes()
    return file(f"{name} {len(content)}", content.rstrip(b"\0"))


def write_families(folder):
    for name in [*FAMILIES, "gemma3_vision", "qwen2_window", "glm5_long_selection"]:
        model = small_family(name, folder)
        save("config", name, config_of(model))
        if name in ("qwen3", "mixtral", "granite_moe", "gpt2", "gpt_oss", "gemma4_moe", "glm52"):
            save("safetensors", name, config_of(model), tensors_of(model))
        if name in FAMILIES:
            path = gguf_files.write_gguf(model, folder / f"{name}.gguf", mixed_formats)
            save("gguf", name, gguf_of(path))
    for name in "qwen35", "deepseek_v3":
        head = mtp.add_head(model := small_family(name, folder / "mtp"))
        save("safetensors", f"{name}_mtp", config_of(model), tensors_of(model))
        path = head.write_gguf(folder / name, folder / "mtp.gguf", "q8_0")
        save("gguf", f"{name}_mtp", gguf_of(path))


def write_folders(folder):
    def llama(name, **sizes):
        return checkpoints.tiny_checkpoint(
            folder / name, **SMALL | {"num_hidden_layers": 1} | sizes
        )

    for name, scheme in SCHEMES.items():
        quantize(model := llama(name, intermediate_size=64), {"down_proj": scheme})
        save("safetensors", name, config_of(model), tensors_of(model))
        save("config", name, config_of(model))
    model = small_family("deepseek_v3", folder / "quantized")
    quantize(model, {"kv_b_proj": SCHEMES["mlx"]})
    save("safetensors", "latent_mlx", config_of(model), tensors_of(model))
    experts = "layers.0.mlp.experts.gate_up_proj"
    parts = "blocks U8 2 64 1 16", "scales U8 2 64 1", "bias BF16 2 64"
    stack = "\n".join(f"{experts}_{part}" for part in parts).encode()
    config = config_of(folder / "gpt_oss", quantization_config={"quant_method": "mxfp4"})
    save("safetensors", "mxfp4", config, file("model.tensors", stack))

    model = llama("llama")
    rope = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    sides = [file(name, compact(value)) for name, value in SIDE_FILES.items()]
    save("config", "side_files", config_of(model, rope_scaling=rope), *sides)
    templates = file("chat_template.jinja", b"a\r\n"), file("tool_use.jinja", b"\xef\xbb\xbfb")
    save("config", "templates", config_of(model), *templates)

    head = {"lm_head.weight": {"dtype": "F16", "shape": [8, 32], "data_offsets": [0, 512]}}
    header = compact(head | {"__metadata__": {"format": "pt"}})
    index = {"lm_head.weight": "a.safetensors", "embed_tokens.weight": "b.safetensors"}
    save(
        "safetensors",
        "shards",
        config_of(model, tie_word_embeddings=True),
        file("model.safetensors.index.json", compact({"weight_map": index})),
        file("a.safetensors", block(header) + bytes(512)),
        file("b.tensors", b"embed_tokens.weight F16 8 32"),
    )
    keys = test_rotation.metadata(["embed_tokens.weight", "lm_head.weight"], [32], 16)
    config = config_of(model, **test_rotation.ROOT_CONFIG, modules=[{"block": 16}])
    save("safetensors", "rotated", config, tensors_of(model), file("hadamard.json", compact(keys)))
    drafter = write_dflash(folder / "drafter", llama("target", num_hidden_layers=6))
    save("safetensors", "dflash", config_of(drafter), tensors_of(drafter))


def write_ggufs(folder):
    save("gguf", "text", gguf_of(model_files.write_gguf(folder / "text.gguf", GGUF_TEXT)))
    parts = model_files.write_split_gguf(folder / "split.gguf")
    save("gguf", "split", *(file(f"{p.name} 4096", p.read_bytes()[:512]) for p in parts))
    keys = test_rotation.metadata(["token_embd.weight", "output.weight"], [64], 16)
    head = {"output.weight": model_files.matrix()}
    save("gguf", "rotated", gguf_of(model_files.write_gguf(folder / "rotated.gguf", keys, head)))
    fused = {
        "blk.0.attn_qkv.weight": model_files.matrix(shape=(192, 64)),
        "blk.0.attn_qkv.bias": model_files.matrix(shape=192),
    }
    keys = {"general.alignment": 64, "llama.rope.scaling.factor": 2.0}
    save("gguf", "fused", gguf_of(model_files.write_gguf(folder / "fused.gguf", keys, fused)))


def write_artifacts(folder, lathe):
    def compiled(model, *options):
        lathe("compile", model, "-o", folder / "model.lathe", *options)
        content = (folder / "model.lathe").read_bytes()
        return content, small_programs(content)

    def programs(*each):
        return integer(len(each)) + b"".join(block(pack(program)) for program in each)

    sizes = SMALL | {"num_hidden_layers": 1, "dtype": torch.bfloat16}
    dense = checkpoints.tiny_checkpoint(folder / "dense", **sizes)
    (dense / "chat_template.jinja").write_text("a")
    content, (cpu, gpu) = compiled(dense, "--target", "x86-64", "--target", "vulkan")
    text = block(content[48 : 48 + int.from_bytes(content[40:48], "little")])
    save("artifact", "header", content[:40])
    save("artifact", "cache_entry", b"P", pack(cpu))
    save("artifact", "gpu", b"1", text, programs(gpu))
    save("artifact", "two_targets", b"1", text, programs(cpu, gpu))
    variant = block(b"bf16"), struct.pack("<d", 0.5), block()
    save("artifact", "variant", b"2", text, integer(1), *variant, programs(cpu))
    _, (experts,) = compiled(folder / "mixtral", "--target", "x86-64")
    save("artifact", "experts", b"3", text, integer(0), programs(experts), block())
    target = checkpoints.tiny_checkpoint(folder / "drafted", **sizes | {"num_hidden_layers": 2})
    drafter = write_dflash(folder / "own", target, dtype=torch.bfloat16, own={"selector_rank": 16})
    _, (model, drafts) = compiled(target, "--target", "x86-64", "--draft", f"dflash:{drafter}")
    sizes = [weight["bytes"] for weight in drafts["weights"]]
    loans = integer(1), integer(sizes.index(model["weights"][1]["bytes"])), integer(1)
    parts = programs(model), block(b"dflash"), *loans, programs(drafts)
    save("artifact", "drafter", b"3", text, integer(0), *parts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_families(Path(scratch))
        write_folders(Path(scratch))
        write_ggufs(Path(scratch))
        write_artifacts(Path(scratch), Lathe(Path(sys.argv[1])))
