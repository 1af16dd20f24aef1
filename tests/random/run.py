"""Tries random models against -O0: `python -m tests.random.run FIRST [LAST]`."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.helpers.vulkan import Lavapipe

ROOT = Path(__file__).resolve().parents[2]
HANG_CPU_SECONDS = 600

# How many of each 100 seeds a target gets. Software GPUs are slow.
SHARES = {
    "x86-64": 9,
    "x86-64-v3": 16,
    "x86-64-v3-vnni": 11,
    "x86-64-v4-int8": 11,
    "x86-64-v4-vnni": 18,
    "aarch64": 8,
    "aarch64-dotprod": 10,
    "cuda:sm_75": 4,
    "cuda:sm_80": 5,
    "cuda:sm_90": 3,
    "vulkan": 1,
    "vulkan:dot": 1,
    "vulkan:dot:8x8x8/8": 1,
    "metal": 1,
    "metal:basic": 1,
}
ROTA = [target for target, share in SHARES.items() for _ in range(share)]


def target_of(seed):
    """Neighbouring seeds get distant places, so that a short range is mixed too."""
    return ROTA[seed * 37 % len(ROTA)]


@dataclass(frozen=True)
class Outcome:
    seed: int
    target: str
    output: str
    passed: bool

    def __str__(self):
        command = f"build/env/bin/python -m tests.random.run {self.seed} --target {self.target}"
        return f"seed {self.seed} on {self.target}\n{self.output}To run it again: {command}\n"


def try_seed(bin_dir, seed, target, plants=()):
    """Each seed has a process of its own, so a crash is a failure like any other."""
    with tempfile.TemporaryDirectory() as folder:
        stand_ins = bin_dir.parent / "stand-ins"
        env = {
            "LATHE_CACHE_DIR": folder,
            "LATHE_CUDA_LIBRARY": stand_ins / "libcuda.so.1",
            "STAND_IN_CUDA_SM": 90,
            "LATHE_METAL_LIBRARY": stand_ins / "libmetal-shim.so",
        }
        lavapipe = Lavapipe(bin_dir, Path(folder), "conda" if "/" in target else "debian")
        on_vulkan = target.startswith("vulkan")
        if on_vulkan:
            env |= lavapipe.env()
        process = subprocess.run(
            [bin_dir / "random_model", str(seed), target, *plants],
            env=os.environ | {name: str(value) for name, value in env.items()},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (HANG_CPU_SECONDS,) * 2),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        output, passed = process.stdout, process.returncode == 0
        if process.returncode < 0:
            output += f"FAILED: signal {-process.returncode}\n"
        if on_vulkan and passed:
            try:
                lavapipe.check_validation()
            except AssertionError as error:
                output, passed = f"{output}FAILED: {error}\n", False
    return Outcome(seed, target, output, passed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?", help="included; without it, only the first")
    parser.add_argument("--target", help="for every seed, in place of its own")
    parser.add_argument("-v", "--verbose", action="store_true", help="prints what passes too")
    arguments = parser.parse_args()
    bin_dir = Path(os.environ.get("LATHE_BIN_DIR", ROOT / "build/release/bin")).resolve()
    last = arguments.first if arguments.last is None else arguments.last

    tried, failed = Counter(), Counter()
    for seed in range(arguments.first, last + 1):
        outcome = try_seed(bin_dir, seed, arguments.target or target_of(seed))
        tried[outcome.target] += 1
        failed[outcome.target] += not outcome.passed
        if arguments.verbose or not outcome.passed:
            print(outcome, flush=True)
    for target in sorted(tried):
        print(f"{target:20} {tried[target] - failed[target]} of {tried[target]} pass")
    return 1 if failed.total() else 0


if __name__ == "__main__":
    sys.exit(main())
