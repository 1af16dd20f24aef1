"""The real model that the tests use."""

from pathlib import Path

import huggingface_hub

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download_smollm2(name=SMOLLM2):
    files = ["*config.json", "special_tokens_map.json", "tokenizer.json", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
