"""The server's benchmarks work. Nothing here judges a speed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import llama_cpp
from tools.benchmarks import make_model, shapes, speculation, vocabulary


@pytest.fixture
def model(tmp_path):
    make_model.write_model(
        path := tmp_path / "tiny.gguf", "q4_0", shapes.SHAPES["tiny"], chats=True
    )
    return path


def table(lathe, script, *arguments):
    command = [sys.executable, "-m", f"tools.benchmarks.{script}", "--lathe", lathe.program]
    command += map(str, arguments)
    output = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2])
    return [line[2:-2].split(" | ") for line in output.splitlines()]


def test_each_made_up_word_is_one_token(lathe, model, tmp_path):
    (text := tmp_path / "words.txt").write_text("".join(f" {w}" for w in vocabulary.words(200)))
    assert json.loads(lathe("tokenize", model, "-f", text).stdout) == list(range(286, 486))


def test_serving_measures_both_servers(lathe):
    options = ["--shape", "tiny", "--threads", 1, "--rounds", 1, "--tokens", 4, "--chat", 50]
    peer = llama_cpp.PREFIX / "bin/llama-server"
    head, _, *rows = table(lathe, "serving", "--llama-server", peer, *options)
    assert head == ["Case", "lathe", "llama-server"] and len(rows) == 4
    assert all(float(figure) > 0 for _, *figures in rows for figure in figures)


def test_each_mixed_request_gets_the_status_that_it_deserves(lathe, model):
    _, _, *rows = table(lathe, "soak", model, "--requests", 200)
    assert [int(row[0]) for row in rows] == list(range(20, 201, 20))


def test_only_runs_of_four_count_as_copied():
    assert speculation.copied_words("a b c d e, f g h", "x b c d e y f g h") == (4, 9)
