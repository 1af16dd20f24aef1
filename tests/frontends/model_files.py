"""The smallest model files that the frontends accept, and the program that reads them."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

from tests.helpers.cli import Lathe

CONFIG = {
    "model_type": "llama",
    "vocab_size": 8,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
GGUF_KEYS = {
    "llama.embedding_length": 64,
    "llama.feed_forward_length": 96,
    "llama.block_count": 2,
    "llama.attention.head_count": 4,
    "llama.context_length": 1024,
}
ABSENT = object()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


class Driver(Lathe):
    def read(self, command, model, **kwargs):
        return json.loads(self(command, model, **kwargs).stdout)

    def refuses(self, command, model, *words, **kwargs):
        message = self.error(command, model, **kwargs)
        assert message.count("\n") == 1, message
        for word in words:
            assert str(word) in message
        return message


def matrix(value=1, shape=(8, 64), dtype=np.float32):
    return np.full(shape, value, dtype)


def present(settings):
    return {key: value for key, value in settings.items() if value is not ABSENT}


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_folder(folder, tensors=None, **config):
    folder.mkdir(exist_ok=True)
    write_json(folder / "config.json", present(CONFIG | config))
    save_file(tensors or {"model.embed_tokens.weight": matrix()}, folder / "model.safetensors")
    return folder


def write_gguf(path, keys=None, tensors=None, arch="llama", **options):
    """A tensor is an array, or a pair of its bytes by row and its type."""
    writer = gguf.GGUFWriter(path, arch, **options)
    usual = {key.replace("llama", arch): value for key, value in GGUF_KEYS.items()}
    for key, value in present(usual | (keys or {})).items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in present({"token_embd.weight": matrix()} | (tensors or {})).items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_split_gguf(path, **options):
    """Three parts of one tensor each, or four if the first is to hold none."""
    tensors = {"output.weight": matrix(2), "output_norm.weight": matrix(3, 64)}
    write_gguf(path, tensors=tensors, split_max_tensors=1, **options)
    return sorted(path.parent.glob(f"{path.stem}-*-of-*.gguf"))


def first_values(checkpoint):
    return {name: tensor["start"][0] for name, tensor in checkpoint["tensors"].items()}
