"""Measures a 14 GB mixture of experts under a memory limit, beside llama.cpp.

The model has Gemma 4 26B-A4B's shapes, and is written if it is missing. Each case starts with none
of it in the page cache. The resident case comes first, with no limit, and so needs 16 GB.
"""

import argparse
import json
import mmap
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tools.benchmarks import make_model, memory_limit, routing
from tools.benchmarks.compare import BUILD, positive, program
from tools.benchmarks.engines import Failure, Figures, Peer, run
from tools.benchmarks.shapes import SHAPES

CONTEXT = 4096


def drop_cached(model: Path) -> None:
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_rate(model: Path, flags: int, size: int = 800 * 4096, threads: int = 8) -> float:
    """Bytes per second, over half a second of random reads the size of an expert."""
    drop_cached(model)
    pages = (model.stat().st_size - size) // mmap.PAGESIZE
    file, start = os.open(model, os.O_RDONLY | flags), time.monotonic()

    def read(_: int) -> int:
        buffer, total = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), 0
        buffer.madvise(mmap.MADV_HUGEPAGE)
        while time.monotonic() < start + 0.5:
            total += os.preadv(file, [buffer], random.randrange(pages) * mmap.PAGESIZE)
        return total

    with ThreadPoolExecutor(threads) as pool:
        total = sum(pool.map(read, range(threads)))
    os.close(file)
    return total / (time.monotonic() - start)


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.rounds: dict[str, list[Figures]] = {}

    def lathe(self, command: str, *options: object) -> Any:
        common = ["--device", "cpu", "-t", self.args.threads, "-c", CONTEXT, "--json"]
        return run([self.args.lathe, command, self.args.model, *common, *options])[0]

    def decode(self, *options: object) -> Figures:
        report = self.lathe("bench", "-p", 0, "-n", self.args.generated, "-r", 1, *options)
        figures = {"tokens/s": report["decode_tok_s"], "peak MiB": report["peak_rss_bytes"] / 2**20}
        if experts := report.get("experts"):
            figures["hit rate"] = experts["hit_rate"]
            figures["MB a token"] = experts["bytes_read"] / self.args.generated / 1e6
        return figures

    def peer(self) -> Figures:
        """The first test fills the page cache, as lathe's warm-up does its slots."""
        bench = Peer(self.args.llama_cpp, self.args.threads)
        options = ["-p", 0, "-n", f"8,{self.args.generated}", "-o", "json"]
        return {"tokens/s": run(bench.command(self.args.model, *options))[0][1]["avg_ts"]}

    def prompt(self, *options: object) -> Figures:
        plan = self.lathe("explain", *options)
        tokens = random.Random(0).choices(range(100_000), k=self.args.prompt)
        ids = ",".join(map(str, tokens))
        report = self.lathe("run", "--tokens", ids, "-n", 1, *options)
        return {
            "prefill tokens/s": report["timings"]["prefill_tok_s"],
            "expert bytes read, times all": report["experts"]["bytes_read"]
            / plan["experts"]["bytes"],
            "ring MiB": plan["memory"]["ring_bytes"] / 2**20,
        }

    def disk(self) -> Figures:
        return {"GB/s": max(disk_rate(self.args.model, way) for way in (os.O_DIRECT, 0)) / 1e9}

    def measure(self, cases: Mapping[str, Callable[[], Figures]], rounds: int) -> None:
        wanted = [name for name in cases if not self.args.only or name in self.args.only]
        for name in wanted * rounds:
            drop_cached(self.args.model)
            self.rounds.setdefault(name, []).append(cases[name]())
            print(name, json.dumps(self.rounds[name][-1]), file=sys.stderr)

    def run(self) -> None:
        self.measure({"resident": self.decode}, 1)
        limit = self.args.limit << 20
        budget = ["--memory", limit]
        cases: dict[str, Callable[[], Figures]] = {
            "disk": self.disk,
            "auto": partial(self.decode, *budget),
            "pilot-off": partial(self.decode, *budget, "--pilot", "off"),
            "16-slots": partial(self.decode, *budget, "--pilot", "off", "--expert-slots", 16),
        }
        with memory_limit.leaving(limit):
            peers = {"llama.cpp": self.peer} if self.args.llama_cpp else {}
            self.measure(cases | peers, self.args.rounds)
            depth = ["-d", CONTEXT - self.args.generated]
            long = {"prompt": partial(self.prompt, *budget)}
            self.measure(long | {"full-context": partial(self.decode, *budget, *depth)}, 1)
        least = self.lathe("explain")["budget"]["least_bytes"]
        with memory_limit.leaving(least):
            figures = {"budget MiB": least / 2**20}
            self.measure({"least": lambda: figures | self.decode("--memory", least)}, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lathe", type=Path, default=BUILD / "release/bin/lathe")
    parser.add_argument(
        "--llama-cpp", type=program, help="a llama-bench that does not repack weights"
    )
    parser.add_argument("--model", type=Path, default=BUILD / "benchmarks/gemma4-26b-a4b.gguf")
    parser.add_argument("--limit", type=positive, default=4096, metavar="MIB")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--generated", type=positive, default=64)
    parser.add_argument("--prompt", type=positive, default=3000)
    parser.add_argument("--only", nargs="+", metavar="CASE")
    args = parser.parse_args()
    if not args.model.exists():
        shape = SHAPES["gemma4-26b-a4b"]
        shape = replace(shape, layers=shape.full_depth)
        args.model.parent.mkdir(parents=True, exist_ok=True)
        unfinished = args.model.with_suffix(".partial")
        make_model.write_model(
            unfinished, "q4_0", shape, given=routing.skewed_tensors("q4_0", shape)
        )
        unfinished.rename(args.model)
    benchmark = Benchmark(args)
    try:
        benchmark.run()
    except Failure as failure:
        sys.exit(str(failure))
    print("| Case | Medians |\n| --- | --- |")
    for name, rounds in benchmark.rounds.items():
        medians = (f"{key} {statistics.median(r[key] for r in rounds):.4g}" for key in rounds[0])
        print(f"| {name} | {', '.join(medians)} |")


if __name__ == "__main__":
    main()
