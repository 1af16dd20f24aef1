"""Packs lathe-run, small artifacts, their expected logits and check.sh into one archive."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tools.benchmarks.make_model import write_model
from tools.benchmarks.shapes import Shape

MOST_BYTES = 60_000_000
# A later CUDA GPU runs the code of sm_80. The matrix units are NVIDIA's and AMD's.
TARGETS = ["cuda:sm_80", "cuda:sm_75", "vulkan", "vulkan:dot", "x86-64"]
TARGETS += ["vulkan:dot:16x16x16/32", "vulkan:dot:16x16x16/64"]
CHECKED = Shape(vocabulary=331, hidden=256, ffn=256, layers=2, heads=4, kv_heads=2)
# One layer of Llama 3.2 1B, with half of its FFN.
BENCHED = Shape(vocabulary=1024, ffn=4096, layers=1)
PROMPT_TOKENS, TOKENS = 131, 135  # More than the tallest tile.
# The coarsest roundings that any device may use, and how far one sample of them may pass another.
COARSEST, MARGIN = ("--cpu", "x86-64-v4-vnni", "--emulate"), 1.5
# A GPU's driver is loaded into the process, and needs its own machine's versions of these.
SYSTEM_LIBRARIES = re.compile(r"/(libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+)\.so")


def run(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def add_runner(runner: Path, bundle: Path) -> None:
    shutil.copy(runner, bundle)
    (bundle / "lib").mkdir()
    for library in re.findall(r"=> (/.+) \(0x", run("ldd", runner)):
        if not SYSTEM_LIBRARIES.search(library):
            shutil.copy(library, bundle / "lib")


def add_models(lathe: Path, targets: list[str], bundle: Path, scratch: Path) -> None:
    models, source = bundle / "models", scratch / "model.gguf"
    models.mkdir()
    tokens = np.random.default_rng(0).integers(CHECKED.vocabulary, size=TOKENS)
    (bundle / "tokens").write_text(",".join(map(str, tokens)))

    def compile_model(name: str, recipe: str, shape: Shape) -> None:
        write_model(source, recipe, shape)
        flags = (f"--target={target}" for target in targets)
        run(lathe, "compile", source, "-o", models / f"{name}.lathe", *flags)

    def logits(path: Path, *options: str) -> NDArray[np.float32]:
        ids = f"@{bundle / 'tokens'}"
        run(lathe, "logits", source, "--tokens", ids, "--device=cpu", "-o", path, *options)
        return np.asarray(np.load(path))

    checks = ""
    for recipe in "q4_k_m", "bf16":
        compile_model(recipe, recipe, CHECKED)
        exact = logits(models / f"{recipe}.npy", "-O0")
        noise = logits(scratch / "rounded.npy", *COARSEST) - exact
        limit = MARGIN * np.linalg.norm(noise) / np.linalg.norm(exact)
        checks += f"{recipe} {PROMPT_TOKENS} {limit:.6f}\n"
    (bundle / "checks").write_text(checks)
    compile_model("bench", "q4_0", BENCHED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin", type=Path, help="the folder of lathe and lathe-run")
    parser.add_argument("output", type=Path, help="the .tar.gz to write")
    parser.add_argument("--target", action="append", help="in place of the usual ones; repeatable")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "lathe-bundle")
        bundle.mkdir()
        shutil.copy(Path(__file__).with_name("check.sh"), bundle)
        add_runner(arguments.bin / "lathe-run", bundle)
        add_models(arguments.bin / "lathe", arguments.target or TARGETS, bundle, Path(scratch))
        size = sum(path.stat().st_size for path in bundle.rglob("*"))
        if size >= MOST_BYTES:
            sys.exit(f"error: the bundle would take {size / 1e6:.1f} MB; give fewer targets")
        with tarfile.open(arguments.output, "w:gz", compresslevel=1) as archive:
            archive.add(bundle, bundle.name)
    print(f"wrote {arguments.output}, which unpacks to {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
