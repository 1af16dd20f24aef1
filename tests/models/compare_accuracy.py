"""Holds lathe's KL divergence against llama.cpp's on the same GGUF files of a larger model.

It is too slow for every run of the tests. Use a llama.cpp that is built for the CPU at hand:

    build/env/bin/python -m tests.models.compare_accuracy path/to/libllama.so

The exit status is 1 if a file's KL is over 1.05 times llama.cpp's, plus 1e-4.
"""

import argparse
import functools
import statistics
import sys
import tempfile
from pathlib import Path

from tests.helpers import hub, llama_cpp, reference
from tests.helpers.cli import Lathe
from tests.helpers.gguf_files import write_gguf
from tests.models import smollm2_data

BUILD = Path(__file__).resolve().parents[2] / "build"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("library", type=Path, help="a build's libllama.so")
    add("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a hub name or a folder")
    add("--recipes", default="Q4_0,Q4_K_M,Q6_K,Q2_K,IQ4_XS")
    add("--windows", type=int, default=smollm2_data.WINDOWS, help="sequences of 512 tokens")
    add("--lathe", type=Path, default=BUILD / "release/bin/lathe")
    add("--folder", type=Path, default=BUILD, help="holds the GGUF files meanwhile")
    args = parser.parse_args(arguments)
    library = llama_cpp.open_library(args.library.resolve())
    engines = Lathe(args.lathe).logits, functools.partial(llama_cpp.logits, library)
    original = Path(args.model) if Path(args.model).is_dir() else hub.download(args.model)
    windows = smollm2_data.text_windows(original, args.windows)
    model = reference.load_model(original)
    expected = [reference.logits(model, window) for window in windows]
    del model

    def mean_kl(logits, path):
        actual = (logits(path, window) for window in windows)
        return statistics.mean(map(reference.mean_kl, expected, actual))

    print("| File | lathe | llama.cpp | Holds |\n| --- | --- | --- | --- |")
    verdicts = []
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        f16 = write_gguf(original, Path(folder, "f16.gguf"), "f16")
        for recipe in args.recipes.split(","):
            path = llama_cpp.quantize(f16, Path(folder, "quantized.gguf"), recipe)
            ours, theirs = (mean_kl(logits, path) for logits in engines)
            verdicts.append(ours <= 1.05 * theirs + 1e-4)
            verdict = "yes" if verdicts[-1] else "**no**"
            print(f"| {recipe} | {ours:.4g} | {theirs:.4g} | {verdict} |", flush=True)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
