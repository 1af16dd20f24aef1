"""Measures llama.cpp's KL divergence on SmolLM2's GGUF files, and writes llama_cpp_kl.json.

The figures are recorded because the test environment's llama.cpp is built without AVX, and takes
over half an hour. A build for the CPU at hand takes a few minutes:

    build/env/bin/python -m tests.models.record_llama_cpp path/to/libllama.so
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from tests.helpers import hub, llama_cpp, reference
from tests.models import smollm2_data


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("library", type=Path, help="a build's libllama.so")
    library = parser.parse_args().library.resolve()
    lib = llama_cpp.open_library(library)
    original = hub.download()
    windows = smollm2_data.text_windows(original)
    model = reference.load_model(original)
    expected = [reference.logits(model, window) for window in windows]
    record = {"library": library.name}
    with tempfile.TemporaryDirectory() as folder:
        for recipe, path in smollm2_data.write_ggufs(original, Path(folder)).items():
            actual = (llama_cpp.logits(lib, path, window) for window in windows)
            record[recipe] = {
                "inputs": smollm2_data.fingerprint(path, windows),
                "kl": statistics.mean(map(reference.mean_kl, expected, actual)),
            }
    smollm2_data.LLAMA_CPP_RECORD.write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    main()
