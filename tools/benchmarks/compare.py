"""Measures lathe beside llama.cpp and ik_llama.cpp on GGUF files, and prints Markdown tables.

The contestants take turns, so that a change in the machine's speed reaches them all.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import gguf

type Figures = dict[str, float]

MB = 1e6
# The key of each phase's rate, and of that rate's share of the ceiling that limits it.
PHASES = {"prefill_tok_s": "compute_share", "decode_tok_s": "bandwidth_share"}


def run_json(command: Sequence[object], **variables: str) -> Any:
    words = [str(word) for word in command]
    try:
        result = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(f"{shlex.join(words)} failed:\n{result.stderr}")
    return json.loads(result.stdout)


def measure_lathe(program: Path, model: Path, workload: Sequence[object]) -> Figures:
    """Starts from an empty compile cache, so that the compile time is the cold one."""
    with tempfile.TemporaryDirectory() as cache:
        report = run_json([program, "bench", model, *workload, "--json"], LATHE_CACHE_DIR=cache)
        written = sum(file.stat().st_size for file in Path(cache).rglob("*") if file.is_file())
    keys = [*PHASES, *PHASES.values(), "compile_s", "load_s", "peak_rss_bytes"]
    return {key: report[key] for key in keys} | {"cache_bytes": written}


def measure_peer(program: Path, model: Path, workload: Sequence[object]) -> Figures:
    tests = run_json([program, "-m", model, *workload, "-o", "json"])
    return {"decode_tok_s" if test["n_gen"] else "prefill_tok_s": test["avg_ts"] for test in tests}


def medians(rounds: Sequence[Figures]) -> Figures:
    return {key: statistics.median(figures[key] for figures in rounds) for key in rounds[0]}


def measure(model: Path, args: argparse.Namespace) -> dict[str, Figures]:
    """Each contestant's medians. Every program warms up by itself."""
    workload = ["-p", args.prompt, "-n", args.generated, "-t", args.threads, "-r", 1]
    peers = [
        ("llama.cpp", args.llama_cpp, []),
        ("ik_llama.cpp", args.ik_llama_cpp, ["-rtr", "0"]),
        ("ik_llama.cpp -rtr 1", args.ik_llama_cpp, ["-rtr", "1"]),
    ]
    rounds: dict[str, list[Figures]] = {}
    for index in range(args.rounds):
        print(f"{model.name}: round {index + 1} of {args.rounds}", file=sys.stderr)
        rounds.setdefault("lathe", []).append(measure_lathe(args.lathe, model, workload))
        for name, program, options in peers:
            if program:
                figures = measure_peer(program, model, [*workload, *options])
                rounds.setdefault(name, []).append(figures)
    return {name: medians(figures) for name, figures in rounds.items()}


def speed_rows(model: Path, results: dict[str, Figures]) -> Iterable[list[str]]:
    lathe = results["lathe"]
    for name, figures in results.items():
        row = [model.name, name]
        for rate, share in PHASES.items():
            # A ceiling is never lower than a rate that was reached.
            ceiling = max(lathe[rate] / lathe[share], *(other[rate] for other in results.values()))
            speed = figures[rate]
            row += [f"{speed:.1f}", f"{lathe[rate] / speed:.2f}x", f"{speed / ceiling:.0%}"]
        yield row


def memory_bound(model: Path, tokens: int) -> float:
    """1.1 times the file, plus an f16 KV cache of so many tokens, plus 200 MB."""
    tensors = gguf.GGUFReader(model).tensors
    cached = (tensor for tensor in tensors if re.search(r"attn_[kv]\.weight", tensor.name))
    values_per_token = sum(int(tensor.shape[1]) for tensor in cached)
    return 1.1 * model.stat().st_size + 2 * values_per_token * tokens + 200 * MB


def cost_row(model: Path, lathe: Figures, tokens: int) -> list[str]:
    sizes = [lathe["peak_rss_bytes"], memory_bound(model, tokens), lathe["cache_bytes"]]
    times = [lathe["compile_s"], lathe["load_s"]]
    return [model.name, *(f"{time:.2f}" for time in times), *(f"{size / MB:.1f}" for size in sizes)]


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|")


def describe_cpu() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    extensions = sorted({"avx2", "avx512_vnni", "avx512_bf16"} & set(fields["flags"].split()))
    return f"{fields['model name']} ({', '.join(extensions)})"


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    built = Path(__file__).resolve().parents[2] / "build/release/bin/lathe"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="GGUF")
    parser.add_argument("--lathe", type=Path, default=built)
    parser.add_argument("--llama-cpp", type=Path, metavar="LLAMA_BENCH")
    parser.add_argument("--ik-llama-cpp", type=Path, metavar="LLAMA_BENCH")
    parser.add_argument("-p", "--prompt", type=positive, default=512, help="prompt tokens")
    parser.add_argument("-n", "--generated", type=positive, default=64, help="generated tokens")
    parser.add_argument("-t", "--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("-r", "--rounds", type=positive, default=3)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    results = {model: measure(model, args) for model in args.models}
    print(f"{describe_cpu()}, {args.threads} threads, medians of {args.rounds}, rates in tokens/s")
    prefill = [f"Prefill {args.prompt}", "lathe's ratio", "Of compute"]
    decode = [f"Decode {args.generated}", "lathe's ratio", "Of bandwidth"]
    print_table(
        ["File", "Engine", *prefill, *decode],
        (row for model in results for row in speed_rows(model, results[model])),
    )
    tokens = max(args.prompt, args.generated)
    print_table(
        ["File", "Cold compile, s", "Load, s", "Peak memory, MB", "Bound, MB", "Disk cache, MB"],
        (cost_row(model, results[model]["lathe"], tokens) for model in results),
    )


if __name__ == "__main__":
    main()
