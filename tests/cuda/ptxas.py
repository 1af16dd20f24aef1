"""Prints the registers of a model's hot CUDA kernels, as NVIDIA's ptxas assigns them."""

import argparse
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from tests.cuda.layers import small_layer
from tests.helpers.cli import Lathe

TOOLKIT = Path(distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13"))
ARCHITECTURES = [75, 80, 89, 90, 120]


def run_tool(*command):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    assert result.returncode == 0, f"{command}:\n{result.stderr}"
    return result


@dataclass
class Kernel:
    """One stage, as `lathe inspect --stage ptx` prints it."""

    name: str
    sm: int
    ptx: str
    report: str = ""
    cubin: bytes = b""

    @property
    def hot(self):
        return (
            bool(re.search("matmul|attention|delta_rule|indexer", self.name))
            and ".twin" not in self.name
        )

    def count(self, unit):
        """A figure of ptxas's report, such as "registers" or "bytes spill stores"."""
        return int(re.search(rf"(\d+) {unit}", self.report)[1])

    def assemble(self):
        with tempfile.TemporaryDirectory() as folder:
            source, cubin = Path(folder, f"{self.name}.ptx"), Path(folder, "cubin")
            source.write_text(self.ptx)
            options = ["--verbose", "--warning-as-error", f"--gpu-name=sm_{self.sm}"]
            self.report = run_tool(TOOLKIT / "bin/ptxas", *options, source, "-o", cubin).stderr
            self.cubin = cubin.read_bytes()
        return self

    def sass(self):
        with tempfile.NamedTemporaryFile() as cubin:
            Path(cubin.name).write_bytes(self.cubin)
            return run_tool(TOOLKIT / "bin/nvdisasm", "--print-code", cubin.name).stdout


def emit(lathe, model, sm, *options):
    text = lathe("inspect", model, "--target", f"cuda:sm_{sm}", "--stage", "ptx", *options).stdout
    parts = re.split(r"^// kernel (\S+)\n", text, flags=re.MULTILINE)
    return [Kernel(name, sm, ptx) for name, ptx in zip(parts[1::2], parts[2::2], strict=True)]


def assemble(kernels):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(Kernel.assemble, kernels))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="by default, one layer of Llama 3.2 1B's shapes as Q4_K_M")
    parser.add_argument("--lathe", type=Path, default="build/release/bin/lathe")
    arguments, options = parser.parse_known_args()
    lathe = Lathe(arguments.lathe)
    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or small_layer(Path(folder))
        columns = [
            assemble(kernel for kernel in emit(lathe, model, sm, *options) if kernel.hot)
            for sm in ARCHITECTURES
        ]
    print("| Kernel | Threads |", " | ".join(f"sm_{sm}" for sm in ARCHITECTURES), "|")
    print("| --- " * (2 + len(ARCHITECTURES)) + "|")
    for row in zip(*columns, strict=True):
        cells = [f"`{row[0].name}`", re.search(r"\.reqntid (\d+)", row[0].ptx)[1]]
        for kernel in row:
            spilled = kernel.count("bytes spill stores")
            cells.append(
                f"{kernel.count('registers')}" + (f", spills {spilled} B" if spilled else "")
            )
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
