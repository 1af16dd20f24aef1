"""Replays each fuzzer's corpus: its seeds, and the inputs that once found a fault."""

import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
FUZZERS = sorted(path.stem.removesuffix("_fuzzer") for path in HERE.glob("*_fuzzer.cc"))


@pytest.mark.parametrize("name", FUZZERS)
def test_corpus(bin_dir, name):
    inputs = sorted((HERE / "corpus" / name).iterdir())
    assert inputs
    command = ["prlimit", "--cpu=120", bin_dir / f"{name}_fuzzer", *inputs]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-4000:]
    assert result.stderr.count("\nExecuted ") == len(inputs)
