"""Shows that tokenizing, loading and compiling grow linearly, in CPU time and in peak memory.

Each case runs at its least size, at its usual one, and at ten times that. The least gives the fixed
cost. What remains grows 10 times if it is linear, and 100 times if it is quadratic.
"""

import argparse
import functools
import json
import os
import pydoc_data.topics
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tools.benchmarks import hollow_files
from tools.benchmarks.make_model import write_model
from tools.benchmarks.shapes import SHAPES, Shape

FACTOR = 10
# Twice linear. A heap's logarithm, a table that leaves the CPU's caches and an array that has just
# doubled all lie below it.
MOST_GROWTH = 2 * FACTOR
REPEAT_SECONDS = 0.25  # A shorter run is repeated, and the least cost counts.

type Arguments = list[str | Path]
type Setup = Callable[[Path, int], Arguments]


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


@dataclass(frozen=True)
class Case:
    stage: str
    name: str
    unit: str
    usual: int
    setup: Setup  # Writes the files of a size into a folder, and gives lathe's arguments.
    least: int = 1


def repeated(unit: str) -> Callable[[int], str]:
    return lambda size: unit * max(1, size // len(unit.encode()))


def prose(size: int) -> str:
    manual = "".join(pydoc_data.topics.topics.values())
    return (manual * (size // len(manual) + 1))[:size]


TEXTS = {
    "prose": prose,
    "one letter": repeated("a"),
    "spaces": repeated(" "),
    "digits": repeated("7"),
    "newlines": repeated("\n"),
    "combining marks": repeated("\u0307\u0323"),
    "unfinished control tokens": repeated(hollow_files.CONTROL_TOKEN[:-1]),
}
TOKENIZERS = {
    "byte-level": hollow_files.write_tokenizer_json,
    "SentencePiece": hollow_files.write_sentencepiece_gguf,
}
VOCABULARIES = {
    "tokenizer.json": hollow_files.write_tokenizer_json,
    "byte-level GGUF": hollow_files.write_byte_level_gguf,
    "SentencePiece GGUF": hollow_files.write_sentencepiece_gguf,
}
SMALL_VOCABULARY = 4096


def tokenize_text(tokenizer: str, text: str, folder: Path, size: int) -> Arguments:
    (folder / "text").write_text(TEXTS[text](size))
    return ["tokenize", TOKENIZERS[tokenizer](folder, SMALL_VOCABULARY), "-f", folder / "text"]


def tokenize_chat(folder: Path, size: int) -> Arguments:
    messages = [{"role": "user", "content": prose(100)}] * size
    (folder / "chat").write_text(json.dumps({"messages": messages}))
    model = hollow_files.write_sentencepiece_gguf(folder, SMALL_VOCABULARY)
    return ["tokenize", model, "--chat", "-f", folder / "chat"]


def read_vocabulary(form: str, folder: Path, size: int) -> Arguments:
    return ["tokenize", VOCABULARIES[form](folder, size), "Hello"]


def write_gguf(folder: Path, shape: Shape) -> Path:
    write_model(folder / "model.gguf", "q8_0", shape, hollow=True)
    return folder / "model.gguf"


def load(write: Callable[[Path, Shape], Path], shape: Shape, field: str) -> Setup:
    def setup(folder: Path, size: int) -> Arguments:
        return ["run", write(folder, resized(shape, field, size)), "--tokens", "1", "-n", "1"]

    return setup


def cold_compile(shape: Shape, field: str) -> Setup:
    def setup(folder: Path, size: int) -> Arguments:
        model = write_gguf(folder, resized(shape, field, size))
        return ["explain", model, "--memory", "100000GiB"]

    return setup


def resized(shape: Shape, field: str, size: int) -> Shape:
    return replace(shape, **{field: size})  # type: ignore[arg-type]


def cases() -> list[Case]:
    # Loading moves every weight, so these are narrow: what there is for each tensor then shows.
    dense = Shape(256, 128, 128, 2, 2, 1)
    qwen, glm = SHAPES["qwen3-30b-a3b"], SHAPES["glm5.2"]
    mixture = replace(
        qwen,
        vocabulary=256, hidden=32, layers=24, heads=1, kv_heads=1, head_size=32, expert_ffn=32,
    )  # fmt: skip
    safetensors = hollow_files.write_safetensors
    return [
        *(
            Case("tokenize", f"{text}, {tokenizer}", "bytes", 1 << 18, setup)
            for tokenizer in TOKENIZERS
            for text in TEXTS
            for setup in [functools.partial(tokenize_text, tokenizer, text)]
        ),
        Case("tokenize", "a chat", "messages", 1000, tokenize_chat),
        *(
            Case("tokenize", form, "tokens", 128_000, functools.partial(read_vocabulary, form), 512)
            for form in VOCABULARIES
        ),
        Case("load", "GGUF", "layers", 80, load(write_gguf, dense, "layers"), 2),
        Case("load", "GGUF", "tokens", 128_000, load(write_gguf, dense, "vocabulary"), 256),
        Case("load", "safetensors", "layers", 80, load(safetensors, dense, "layers"), 2),
        Case("load", "safetensors", "experts", 128, load(safetensors, mixture, "experts"), 8),
        Case("compile", "Llama 3.2", "layers", 32, cold_compile(SHAPES["1b"], "layers"), 2),
        Case("compile", "GLM-5.2", "layers", 78, cold_compile(glm, "layers"), 8),
        Case("compile", "Qwen3 MoE", "experts", 128, cold_compile(qwen, "experts"), 16),
    ]


def run(command: Arguments, cache: Path) -> Cost:
    environment = {name: text for name, text in os.environ.items() if not name.startswith("LATHE_")}
    environment |= {"LATHE_CACHE_DIR": str(cache), "LATHE_DEVICE": "cpu", "LATHE_THREADS": "1"}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment, text=True
    ) as process:
        assert process.stderr
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{shlex.join(map(str, command))} failed:\n{errors}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure(launcher: Executor, lathe: Path, case: Case, size: int) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [lathe, *case.setup(folder, size)]
        if case.stage == "load":
            launcher.submit(run, command, folder / "cache").result()
        costs: list[Cost] = []
        while sum(cost.seconds for cost in costs) < REPEAT_SECONDS and len(costs) < 3:
            cache = f"cache-{len(costs)}" if case.stage == "compile" else "cache"
            costs.append(launcher.submit(run, command, folder / cache).result())
    return Cost(*map(min, zip(*costs, strict=True)))


def growth(sizes: list[int], costs: list[float], noise: float) -> float:
    """FACTOR if each unit beyond the least size costs the same at both of the others.

    At the usual size, a cost within the noise counts as the noise.
    """
    usual = max(costs[1] - costs[0], noise) / (sizes[1] - sizes[0])
    return FACTOR * max(costs[2] - costs[0], 0) / (sizes[2] - sizes[0]) / usual


def growths(sizes: list[int], costs: list[Cost]) -> Cost:
    seconds, mebibytes = map(list, zip(*costs, strict=True))
    return Cost(
        growth(sizes, seconds, noise=0.005 + 0.05 * seconds[0]),
        growth(sizes, mebibytes, noise=0.1 * mebibytes[0]),
    )


def row(case: Case, costs: list[Cost], grown: Cost) -> str:
    seconds = ", ".join(f"{cost.seconds:.2f}" for cost in costs)
    mebibytes = ", ".join(f"{cost.mebibytes:.0f}" for cost in costs)
    return (
        f"| {case.stage} | {case.name} | {case.usual:,} {case.unit} | {seconds} "
        f"| {grown.seconds:.1f} | {mebibytes} | {grown.mebibytes:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lathe", type=Path, default=Path("build/release/bin/lathe"))
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases with this in them")
    args = parser.parse_args()
    chosen = [case for case in cases() if args.only in f"{case.stage} {case.name} {case.unit}"]
    if not chosen:
        parser.error(f"no case has {args.only!r} in its stage, name or unit")
    print("| Stage | Case | Usual size | CPU seconds | Growth | Peak MiB | Growth |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    worst = 0.0
    # A program's peak memory starts at that of the process that starts it, so that one stays small.
    with ProcessPoolExecutor(1) as launcher:
        for case in chosen:
            sizes = [case.least, case.usual, FACTOR * case.usual]
            costs = [measure(launcher, args.lathe, case, size) for size in sizes]
            grown = growths(sizes, costs)
            worst = max(worst, *grown)
            print(row(case, costs, grown), flush=True)
    if worst > MOST_GROWTH:
        sys.exit(f"a cost grew {worst:.0f} times, and more than {MOST_GROWTH} is not linear")


if __name__ == "__main__":
    main()
