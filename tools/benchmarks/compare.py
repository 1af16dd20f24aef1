"""Measures lathe beside llama.cpp and ik_llama.cpp, and prints a Markdown table of its targets.

The engines take turns, so that a change in the machine's speed reaches them all. Each figure is
saved as it comes, so the same command goes on where it stopped, and more --rounds add to it.
"""

import argparse
import hashlib
import itertools
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tools.benchmarks import chart, make_model, targets
from tools.benchmarks.engines import Failure, Figures, Lathe, Peer
from tools.benchmarks.shapes import FAMILY_SHAPES, SHAPES
from tools.benchmarks.targets import IK, LATHE, LLAMA, Rounds

BUILD = Path(__file__).resolve().parents[2] / "build"


@dataclass(frozen=True)
class Case:
    name: str
    label: str
    model: str  # Such as "1b-q4_0", or the path of a file that the user gave.


def all_cases(args: argparse.Namespace) -> list[Case]:
    """The most telling come first, and those of one model are neighbours."""

    def case(name: str, recipe: str, remark: str = "") -> Case:
        return Case(name, recipe.upper() + remark, f"{args.shape}-{recipe}")

    return [
        case("q4_0", "q4_0"),
        case("rows", "q4_0", ", few rows"),
        case("launch-q4_0", "q4_0"),
        case("depth", "q4_0", f", {args.depth:,} tokens"),
        case("q4_k_m", "q4_k_m"),
        case("launch-q4_k_m", "q4_k_m"),
        case("v3", "q4_k_m", " on x86-64-v3"),
        Case("135m", "SmolLM2-135M Q8_0", "135m-q8_0"),
        case("q8_0", "q8_0"),
        case("launch-q8_0", "q8_0"),
        *(Case(name, name, f"{name}-q4_k_m") for name in FAMILY_SHAPES),
        *(
            Case(f"compile-{name}", f"{name}, {shape.full_depth} layers", f"hollow-{name}-q4_k_m")
            for name, shape in FAMILY_SHAPES.items()
        ),
        *(case(recipe, recipe) for recipe in make_model.RECIPES[3:]),
        *(Case(path.name, path.name, str(path.resolve())) for path in args.files),
    ]


class Benchmark:
    def __init__(self, args: argparse.Namespace, setup: dict[str, Any]) -> None:
        self.args, self.setup = args, setup
        self.results: dict[str, Rounds] = {}
        built = args.lathe.read_bytes() if args.lathe.is_file() else b""
        self.build = hashlib.sha256(built).hexdigest()
        if args.results.exists():
            saved = json.loads(args.results.read_text())
            if saved["setup"] != setup:
                sys.exit(
                    f"{args.results} is for {saved['setup']}; delete it, or pass other --results"
                )
            if args.rounds == 0 or saved.get("build") == self.build:
                self.results = saved["cases"]
            else:
                print("lathe has changed, so every case starts again", file=sys.stderr)

    def save(self) -> None:
        draft = self.args.results.with_suffix(".draft")
        saved = {"setup": self.setup, "build": self.build, "cases": self.results}
        draft.write_text(json.dumps(saved, indent=1) + "\n")
        draft.replace(self.args.results)

    def peers(self, case: Case) -> dict[str, Peer]:
        """Once both forms of ik_llama.cpp have run, one that is behind in both phases drops out."""
        args = self.args
        llama = args.llama_cpp_avx2 if case.name == "v3" else args.llama_cpp
        peers = {LLAMA: Peer(llama, args.threads)} if llama else {}
        if not args.ik_llama_cpp or case.name == "v3":
            return peers
        forms = {f"{IK} -rtr {rtr}": Peer(args.ik_llama_cpp, args.threads, rtr) for rtr in (0, 1)}
        known = "q4_0" if case.name == "depth" and "q4_0" in self.results else case.name
        past = self.results.get(known, {})
        if not all(past.get(name) for name in forms):
            return peers | forms
        first = {name: [past[name][0][phase] for phase in ("prefill", "decode")] for name in forms}
        if case.name == "depth":  # Too slow to run twice.
            winners = {max(forms, key=lambda name: math.prod(first[name]))}
        else:
            winners = {max(forms, key=lambda name: first[name][phase]) for phase in (0, 1)}
        return peers | {name: peer for name, peer in forms.items() if name in winners}

    def contestants(
        self, case: Case, lathe: Lathe, model: Path
    ) -> dict[str, Callable[[], Figures]]:
        prompt, generated, depth = self.args.prompt, self.args.generated, self.args.depth
        peers = self.peers(case)
        if case.name == "rows":
            return {LATHE: partial(lathe.bench, model, "-p", 0, "-n", 0, "--rows", "1,4,8")}
        if case.name.startswith("compile"):
            return {LATHE: partial(lathe.compile, model)}
        if case.name.startswith("launch"):
            return {LATHE: partial(lathe.launch, model)} | {
                name: partial(peer.launch, model) for name, peer in peers.items() if name == LLAMA
            }
        if case.name == "depth":
            ours = partial(lathe.bench, model, "-p", 0, "-n", generated, "-d", depth)
            return {LATHE: ours} | {
                name: partial(peer.deep, model, depth, generated) for name, peer in peers.items()
            }
        cpu = []
        if case.name == "v3":
            cpu, generated = ["--cpu", "x86-64-v3"], 0
        thorough = case.name in ("q4_0", "q4_k_m", "v3", "135m")  # Where llama.cpp sets a target.
        return {LATHE: partial(lathe.bench, model, "-p", prompt, "-n", generated, *cpu)} | {
            name: partial(peer.bench, model, prompt, generated, thorough)
            for name, peer in peers.items()
        }

    def measure(self, case: Case, lathe: Lathe, model: Path) -> None:
        rounds = self.results.setdefault(case.name, {})
        for number in range(self.args.rounds):
            for name, run in self.contestants(case, lathe, model).items():
                # A peer's failure stands, as it may not know the type. lathe's is tried again.
                failed = rounds.get(name) == [] and name != LATHE
                if failed or len(rounds.get(name, [])) > number:
                    continue
                print(f"{case.name}, round {number + 1}: {name}", file=sys.stderr)
                if not model.exists():
                    write_model(model)
                try:
                    rounds[name] = [*rounds.get(name, []), run()]
                except Failure as failure:
                    print(failure, file=sys.stderr)
                    rounds[name] = []
                self.save()
                if not rounds[LATHE]:
                    return

    def run(self, cases: list[Case]) -> None:
        """Each model lives in a folder of its own for as long as its cases take."""
        self.args.results.parent.mkdir(parents=True, exist_ok=True)
        for name, group in itertools.groupby(cases, lambda case: case.model):
            with tempfile.TemporaryDirectory(dir=self.args.results.parent) as folder:
                lathe = Lathe(self.args.lathe, self.args.threads, Path(folder) / "cache")
                model = Path(name) if Path(name).is_absolute() else Path(folder) / f"{name}.gguf"
                for case in group:
                    if self.args.again:
                        self.results.pop(case.name, None)
                    self.measure(case, lathe, model)


def write_model(path: Path) -> None:
    name, _, recipe = path.stem.removeprefix("hollow-").rpartition("-")
    shape, hollow = SHAPES[name], path.stem.startswith("hollow-")
    if hollow:
        shape = replace(shape, layers=shape.full_depth)
    make_model.write_model(path, recipe, shape, hollow)
    with path.open("rb") as file:  # Or else the system would write it out during a measurement.
        os.fsync(file.fileno())


def describe_cpu() -> tuple[str, bool]:
    """Its name, and whether it has VNNI, of either width."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    flags = fields.get("flags", "").split()
    return fields.get("model name", "A CPU"), "avx512_vnni" in flags or "avx_vnni" in flags


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def program(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(found).absolute()


def parse_arguments() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", type=Path, nargs="*", metavar="GGUF", help="measure these and no other case")
    add("--lathe", type=program, default=str(BUILD / "release/bin/lathe"))
    add("--llama-cpp", type=program, metavar="LLAMA_BENCH")
    add("--ik-llama-cpp", type=program, metavar="LLAMA_BENCH")
    add("--llama-cpp-avx2", type=program, metavar="LLAMA_BENCH", help="for the case v3")
    add("--only", type=lambda text: text.lower().split(","), metavar="CASE,CASE")
    add("--again", action="store_true", help="forget the chosen cases' saved figures")
    add("--results", type=Path, default=BUILD / "benchmark.json", metavar="JSON")
    add("--chart", type=Path, metavar="SVG")
    add("--shape", choices=["1b", "tiny"], default="1b")
    add("-p", "--prompt", type=positive, default=512, help="prompt tokens")
    add("-n", "--generated", type=positive, default=64, help="generated tokens")
    add("-d", "--depth", type=positive, default=8192, help="tokens of the case depth")
    add("-t", "--threads", type=positive, default=min(2, len(os.sched_getaffinity(0))))
    add("-r", "--rounds", type=int, default=3, help="0 only prints and draws what is saved")
    args = parser.parse_args()
    cases = all_cases(args)
    names = [case.name for case in cases]
    if unknown := set(args.only or []) - set(names):
        parser.error(f"there is no case {unknown.pop()}; choose from {', '.join(names)}")
    if missing := [path for path in args.files if not path.is_file()]:
        parser.error(f"there is no file {missing[0]}")
    chosen = (args.only or []) + [path.name for path in args.files] or names
    if not args.llama_cpp_avx2:
        if "v3" in (args.only or []):
            parser.error("the case v3 needs --llama-cpp-avx2")
        chosen = [name for name in chosen if name != "v3"]
    return args, [case for case in cases if case.name in chosen]


def main() -> None:
    args, chosen = parse_arguments()
    cpu, vnni = describe_cpu()
    options = ["threads", "shape", "prompt", "generated", "depth"]
    benchmark = Benchmark(args, {"cpu": cpu} | {name: getattr(args, name) for name in options})
    benchmark.run(chosen if args.rounds > 0 else [])
    results, labels = benchmark.results, {case.name: case.label for case in all_cases(args)}

    title = f"{cpu} ({'VNNI' if vnni else 'AVX2'}), {args.threads} threads"
    counts = sorted({len(rounds[LATHE]) for rounds in results.values() if rounds.get(LATHE)})
    print(f"{title}. Prompts of {args.prompt} tokens, and {args.generated} generated.")
    print(f"Medians of {' or '.join(map(str, counts)) or 0} rounds, in tokens/s unless marked.")
    print("A bare figure is a multiple of the faster peer's speed.\n")
    header = ["Case", *targets.ENGINES, "Figure", "Target", "Holds"]
    lines = targets.lines(results, labels, targets.VNNI if vnni else targets.AVX2)
    for row in [header, ["---"] * len(header), *(line.cells() for line in lines)]:
        print("|", " | ".join(row), "|")
    if absent := [name for name in labels if name not in results]:
        print(f"\nNot measured: {', '.join(absent)}.")
    if args.chart:
        drawn = [name for name in [*make_model.MIXED_RECIPES, "depth"] if name in results]
        args.chart.write_text(chart.draw(title, {labels[name]: results[name] for name in drawn}))


if __name__ == "__main__":
    main()
