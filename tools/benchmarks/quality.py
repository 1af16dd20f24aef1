"""Measures size against KL divergence for lathe's quantizer and llama.cpp's, as a Markdown table.

Every step's result is kept in the work folder, so the same command goes on where it stopped.
"""

import argparse
import importlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from tokenizers import Tokenizer

from tools.benchmarks import corpus, quality_report
from tools.benchmarks.compare import BUILD, positive, program
from tools.benchmarks.corpus import KINDS, WINDOW
from tools.benchmarks.engines import Failure
from tools.benchmarks.quality_report import Result, Row
from tools.benchmarks.targets import LATHE, LLAMA

CASES = [
    "HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_K_M,Q3_K_M",
]
GROUPS = ["peer", "calibrated", "auto", "plain", "types", "sparse"]
SPARSE = ["int4-sparse", "int6-bridge"]
# llama-perplexity scores only the tokens after a window's middle one.
SKIPPED = WINDOW // 2 + 1


def execute(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    print(shlex.join(words), file=sys.stderr, flush=True)
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise Failure(f"{words[0]} failed:\n{done.stderr[-1000:]}")
    return done


def kept(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes the file unless it is there. It gets its name only when it is whole."""
    if not path.exists():
        unfinished = path.with_name("unfinished-" + path.name)
        make(unfinished)
        unfinished.replace(path)
    return path


class Subject:
    """One model's files, each of which is made when it is first needed."""

    def __init__(self, args: argparse.Namespace, model: str) -> None:
        self.args, self.model = args, model
        self.folder: Path = args.work / Path(model).name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.calibrated = f"-calibrated{args.calibration_tokens}"

    def peer(self, name: str, *options: object) -> subprocess.CompletedProcess[str]:
        return execute(self.args.llama_cpp / name, *options)

    def lathe(self, *options: object) -> subprocess.CompletedProcess[str]:
        return execute(self.args.lathe, *options, "-t", self.args.threads, "--json")

    @cached_property
    def checkpoint(self) -> Path:
        # The tests' helpers are imported by name, as they have no types and take seconds to load.
        hub = importlib.import_module("tests.helpers.hub")
        return Path(self.model if Path(self.model).is_dir() else hub.download(self.model))

    def original(self) -> Path:
        def convert(path: Path) -> None:
            files = importlib.import_module("tests.helpers.gguf_files")
            files.write_gguf(self.checkpoint, path, "bf16")

        return kept(self.folder / "BF16.gguf", convert)

    def text(self, name: str, kinds: list[list[corpus.Source]], tokens: int) -> Path:
        def write(path: Path) -> None:
            tokenizer = Tokenizer.from_file(str(self.checkpoint / "tokenizer.json"))
            path.write_text(corpus.mix(tokenizer, kinds, tokens), encoding="utf-8")

        return kept(self.folder / f"{name}{tokens}.txt", write)

    def calibration(self) -> Path:
        return self.text("calibration", corpus.CALIBRATION, self.args.calibration_tokens)

    def evaluation(self, kind: str) -> Path:
        return self.text(kind, [corpus.EVALUATION[kind]], self.args.tokens)

    def reading(self, model: Path, text: Path, tokens: int) -> list[object]:
        """The options with which a llama.cpp tool reads a text's first tokens, as they stand."""
        windows = ["-c", WINDOW, "-b", WINDOW, "--chunks", tokens // WINDOW]
        return ["-m", model, "-f", text, "--no-escape", *windows, "-t", self.args.threads]

    def importance(self) -> Path:
        def collect(path: Path) -> None:
            text = self.reading(self.original(), self.calibration(), self.args.calibration_tokens)
            self.peer("llama-imatrix", *text, "--parse-special", "--no-ppl", "-o", path)

        return kept(self.folder / f"importance{self.args.calibration_tokens}.gguf", collect)

    def theirs(self, recipe: str, calibrated: bool = False, pure: bool = False) -> Path:
        def quantize(path: Path) -> None:
            options = ["--imatrix", self.importance()] if calibrated else ["--pure"] * pure
            self.peer("llama-quantize", *options, self.original(), path, recipe, self.args.threads)

        name = f"llama-{recipe}{self.calibrated * calibrated}{'-pure' * pure}.gguf"
        return kept(self.folder / name, quantize)

    def ours(self, name: str, request: str, text: Path | str | None = None) -> Path:
        """A GGUF or, for the formats that it cannot hold, an artifact."""
        path = self.folder / f"lathe-{name}{'.lathe' if request in SPARSE else '.gguf'}"
        command = "compile" if request in SPARSE else "quantize"
        options = ["--calibrate", text, "--calibration-tokens", self.args.calibration_tokens]
        if not path.exists():
            original, start = self.original(), time.monotonic()
            self.lathe(command, original, "-o", path, "--quantize", request, *options * bool(text))
            print(f"{path.name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
        return path

    def ours_like(self, recipe: str, calibration: str) -> Path:
        """No larger than llama.cpp's file. `calibration` is "text", "auto" or "none"."""
        size = self.theirs(recipe, calibration != "none").stat().st_size
        if calibration == "none":
            return self.ours(recipe, f"{size}B")
        text = self.calibration() if calibration == "text" else "auto"
        return self.ours(f"{recipe}-{calibration}{self.calibrated}", f"{size}B", text)

    def pruned(self, name: str) -> Path:
        return self.ours(name + self.calibrated, name, self.calibration())

    def divergence(self, path: Path, kind: str) -> float:
        text, tokens = self.evaluation(kind), self.args.tokens
        if path.suffix == ".lathe":
            windows = ["-c", WINDOW, "--skip", SKIPPED, "-n", tokens, "--device", "cpu"]
            done = self.lathe("eval", path, "--against", self.original(), "-f", text, *windows)
            return float(json.loads(done.stdout)["kl_mean"])

        def measure(model: Path, logits: Path, *options: str) -> str:
            base = ["--kl-divergence-base", logits, *options]
            done = self.peer("llama-perplexity", *self.reading(model, text, tokens), *base)
            return done.stdout + done.stderr

        logits = kept(text.with_suffix(".logits"), partial(measure, self.original()))
        log = measure(path, logits, "--kl-divergence")
        if found := re.search(r"Mean +KLD: *([-\d.]+)", log):
            return float(found[1])
        raise Failure(f"llama-perplexity gave no KL for {path}:\n{log[-1000:]}")

    def score(self, path: Path) -> Result:
        def write(kind: str, to: Path) -> None:
            to.write_text(json.dumps(self.divergence(path, kind)))

        saved = {kind: Path(f"{path}.{kind}{self.args.tokens}.json") for kind in KINDS}
        kl = {k: json.loads(kept(saved[k], partial(write, k)).read_text()) for k in KINDS}
        return Result(path.stat().st_size, kl)

    def rows(self, recipes: Sequence[str], groups: Sequence[str]) -> Iterator[Row]:
        def compared(name: str, label: str, theirs: Path, *ours: tuple[str, Path]) -> Iterator[Row]:
            peer = self.score(theirs)
            yield Row(LLAMA, name, label, peer)
            for calibration, path in ours:
                yield Row(LATHE, name, calibration, self.score(path), peer)

        for recipe in recipes:
            asked = [("calibrated", "text"), ("auto", "auto")]
            ours = [(how, self.ours_like(recipe, how)) for group, how in asked if group in groups]
            if ours or "peer" in groups:
                yield from compared(recipe, "text", self.theirs(recipe, True), *ours)
            if "plain" in groups:
                plain = "none", self.ours_like(recipe, "none")
                yield from compared(recipe, "none", self.theirs(recipe), plain)
        for name in self.args.types * ("types" in groups):
            pure = "none", self.ours(f"{name}-pure", name)
            yield from compared(f"{name} throughout", "none", self.theirs(name, pure=True), pure)
        for name in SPARSE * ("sparse" in groups):
            yield Row(LATHE, name, "text", self.score(self.pruned(name)))


def windows(text: str) -> int:
    if positive(text) % WINDOW or int(text) < 2 * WINDOW:
        raise argparse.ArgumentTypeError(f"{text} is not a multiple of {WINDOW} from {2 * WINDOW}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=CASES, metavar="MODEL:RECIPE,RECIPE", help="a name or folder")
    add("--llama-cpp", type=Path, required=True, metavar="FOLDER", help="of its programs")
    add("--lathe", type=program, default=str(BUILD / "release/bin/lathe"))
    add("--work", type=Path, default=BUILD / "quality", metavar="FOLDER")
    add("--only", type=lambda text: text.split(","), default=GROUPS, metavar=",".join(GROUPS))
    add("--types", type=lambda text: text.upper().split(","), default=["Q4_0", "IQ4_NL"])
    add("--again", action="store_true", help="first remove all that lathe made for these models")
    add("--calibration-tokens", type=windows, default=16384, metavar="N")
    add("--tokens", type=windows, default=2048, metavar="N", help="of each kind of text")
    add("-t", "--threads", type=positive, default=len(os.sched_getaffinity(0)))
    add("--chart", type=Path, metavar="SVG")
    args = parser.parse_args()
    if unknown := set(args.only) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}; choose from {', '.join(GROUPS)}")
    if bare := [case for case in args.cases if not all(case.rpartition(":"))]:
        parser.error(f"{bare[0]} is not a case such as {CASES[0]}")
    for name in "llama-imatrix", "llama-quantize", "llama-perplexity":
        if not (args.llama_cpp / name).is_file():
            parser.error(f"{args.llama_cpp} has no {name}")
    args.llama_cpp = args.llama_cpp.absolute()
    return args


def main() -> None:
    args = parse_arguments()
    models: dict[str, list[Row]] = {}
    for case in args.cases:
        model, _, recipes = case.rpartition(":")
        subject = Subject(args, model)
        for path in subject.folder.glob("lathe-*") if args.again else []:
            path.unlink()
        rows = subject.rows(recipes.upper().split(","), args.only)
        models.setdefault(subject.folder.name, []).extend(rows)
    scored = args.tokens // WINDOW * (WINDOW - SKIPPED)
    print(f"Mean KL from BF16 over {scored:,} tokens of each kind,", end=" ")
    print(f"calibrated on {args.calibration_tokens:,}.\n")
    print(quality_report.table(models))
    if args.chart:
        args.chart.write_text(quality_report.plot(models))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"error: {failure}")
