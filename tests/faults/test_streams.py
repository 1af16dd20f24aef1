"""Standard streams that are full, closed or unreadable."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers.cli import HANG_SECONDS

PRINTING = [
    "--help",
    "run MODEL Hi",
    "run MODEL Hi -n 2 --json",
    "chat MODEL -p Hi",
    "serve MODEL --port 0 --json",
    "compile MODEL -o OUT --json",
    "quantize MODEL --quantize q8_0 -o OUT --json",
    "inspect MODEL",
    "inspect MODEL --stage graph",
    "explain MODEL",
    "bench MODEL -p 0 -n 0",
    "logits MODEL --tokens 1 -o OUT --json",
    "eval MODEL --tokens 1,2,3",
    "tokenize MODEL Hi",
    "devices",
    "cache list --json",
]


def run(*command, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE} | streams
    return subprocess.run(command, text=True, timeout=HANG_SECONDS, **streams)


def check_stdout(*command):
    with Path("/dev/full").open("w") as full:
        result = run(*command, stdout=full)
    assert result.returncode == 1
    assert "stdout: No space left" in result.stderr

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w"):
        result = run(*command, stdout=writer)
    assert result.returncode == 0
    assert "error" not in result.stderr


@pytest.mark.parametrize("line", PRINTING)
def test_stdout_that_takes_nothing(lathe, gguf, tmp_path, line):
    names = {"MODEL": gguf, "OUT": tmp_path / "out"}
    check_stdout(lathe.program, *(names.get(word, word) for word in line.split()))


def test_lathe_opt_has_the_same_manners(bin_dir):
    check_stdout(bin_dir / "lathe-opt")


def test_a_log_that_takes_nothing_harms_no_result(lathe, gguf):
    command = "run", gguf, "Hi", "-n", "4", "--temp", "0"
    with Path("/dev/full").open("w") as full:
        result = run(lathe.program, *command, stdout=subprocess.PIPE, stderr=full)
    assert (result.returncode, result.stdout) == (0, lathe(*command).stdout)


@pytest.mark.parametrize("command", ["tokenize", "chat"])
def test_stdin_that_fails_is_not_taken_for_its_end(lathe, gguf, command):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with os.fdopen(reader), os.fdopen(writer, "w"):
        result = run(lathe.program, command, gguf, stdin=reader)
    assert result.returncode == 1
    assert "cannot read stdin" in result.stderr
