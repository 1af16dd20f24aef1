"""The real models that the tests use."""

from pathlib import Path

import huggingface_hub

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name=SMOLLM2):
    """The folder of a model in the Hugging Face cache."""
    text = ["*config.json", "special_tokens_map.json", "tokenizer.json", "chat_template.jinja"]
    files = [*text, "model*.safetensors", "model.safetensors.index.json"]
    found = huggingface_hub.snapshot_download(name, allow_patterns=files, ignore_patterns="*/*")
    return Path(found)
