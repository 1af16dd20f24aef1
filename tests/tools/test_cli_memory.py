"""--memory bounds the process's peak, as the system measures it."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers.checkpoints import random_tokens, tiny_checkpoint
from tests.helpers.cli import Lathe
from tests.models.oracle import assert_same_bits

MIB = 1 << 20
# A child's peak starts at its parent's size, so a small process has to come between.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def ids(count):
    return "--tokens", ",".join(map(str, random_tokens(count)))


def within(memory, program, *args, **kwargs):
    """What the command prints, having kept to the budget."""
    command = "-S", "-c", MEASURE, program.program, *args, "--memory", memory, "--json"
    result = Lathe(Path(sys.executable))(*command, **kwargs)
    assert 1024 * int(result.stderr.split()[-1]) <= memory
    return json.loads(result.stdout)


def least(program, *args, **kwargs):
    message = program.error(*args, "--memory", "1MiB", **kwargs)
    return int(re.search(r"--memory is 1.0 MiB, and the least that works is (\d+)MiB", message)[1])


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """288 MiB of experts, which is more than the compiler takes."""
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_local_experts": 96}
    folder = tmp_path_factory.mktemp("mixture")
    return tiny_checkpoint(folder, family="mixtral", dtype=torch.bfloat16, tokenizer=True, **sizes)


def test_the_least_budget_works_from_a_cold_start(lathe, mixture, tmp_path):
    command = "run", mixture, *ids(1000), "-n", 24, "--temp", 0, "--ignore-eos"
    memory = least(lathe, *command, env={"LATHE_CACHE_DIR": tmp_path / "first"}) * MIB
    streamed = within(memory, lathe, *command, env={"LATHE_CACHE_DIR": tmp_path / "second"})
    assert streamed["experts"]["bytes_read"] > 200 * MIB
    resident = lathe.json(*command)
    assert "experts" not in resident and resident["tokens"] == streamed["tokens"]


def test_a_sweep_borrows_the_memory_of_slots(lathe, mixture, tmp_path):
    tokens, output = random_tokens(1020), tmp_path / "out.npy"
    memory = lathe.json("explain", mixture)["budget"]["resident_bytes"] - 100 * MIB
    plan = lathe.json("explain", mixture, "--memory", memory)
    narrow = lathe.json("explain", mixture, "--memory", memory, "--chunk", 512)
    assert plan["experts"]["sweep_rows"] == 1024
    assert plan["experts"]["slots"] >= narrow["experts"]["slots"] - 1
    split = "--prompt-tokens", 1000
    result = within(memory, lathe, "logits", mixture, *ids(1020), *split, "-o", output)
    assert result["experts"]["misses"] <= 2 * 96 + 20 * 2 * 2
    assert_same_bits(np.load(output), lathe.logits(mixture, tokens, *split))


def test_explain_shows_the_sums(lathe, mixture):
    whole = lathe.json("explain", mixture)
    assert not whole["experts"]["streamed"] and whole["experts"]["bytes"] == 288 * MIB
    memory = whole["budget"]["resident_bytes"] - 100 * MIB
    plan = lathe.json("explain", mixture, env={"LATHE_MEMORY": memory})
    sums, model = plan["budget"], plan["memory"]
    assert plan["experts"]["streamed"]
    assert model["weight_bytes"] == whole["memory"]["weight_bytes"] - 288 * MIB
    assert model["slot_bytes"] == pytest.approx(plan["experts"]["slots"] * 1.5 * MIB, rel=0.01)
    assert sums["model_bytes"] == model["total_bytes"]
    parts = sums["model_bytes"] + sums["process_bytes"] + sums["buffer_bytes"]
    assert memory - 2 * MIB < sums["planned_bytes"] == parts <= sums["bytes"] == memory
    text = lathe("explain", mixture, "--memory", memory).stdout
    assert all(word in text for word in ("expert slots", "budget", "least", "resident"))


def test_an_artifact_needs_no_room_for_the_compiler(lathe, lathe_run, mixture, tmp_path):
    lathe("compile", mixture, "-o", artifact := tmp_path / "model.lathe")
    command = "logits", artifact, *ids(600), "--prompt-tokens", 590, "-o", tmp_path / "out.npy"
    memory = least(lathe_run, *command) * MIB
    assert "the least that works" in lathe_run.error(*command, "--memory", memory - 6 * MIB)
    assert within(memory, lathe_run, *command)["experts"]["misses"] > 96
    bench = within(memory + 64 * MIB, lathe_run, "bench", artifact, "-p", 64, "-n", 8, "-r", 1)
    assert bench["experts"]["misses"] > 0 and bench["prefill_experts"]["misses"] > 0
    both = "eval", artifact, *ids(200), "--against", artifact, "--expert-slots", 8
    assert within(least(lathe_run, *both) * MIB, lathe_run, *both)["top1_agreement"] == 1
    artifact.unlink()


def test_a_dense_model_has_a_least_budget_too(lathe, chat_model):
    command = "run", chat_model, "Hello", "-n", 4
    assert "experts" not in within(least(lathe, *command) * MIB, lathe, *command)
    assert "--verify" in lathe.error("inspect", chat_model, "--verify", "--memory", "1GiB")
    assert "no experts" in lathe.error(*command, "--expert-slots", 8)


def test_the_least_budget_covers_a_drafter(lathe, chat_model, mixture):
    command = "run", chat_model, *ids(1000), "-n", 16, "--ignore-eos"
    drafter = "--draft", f"model:{mixture}", "--draft-tokens", 3
    memory = least(lathe, *command, *drafter) * MIB
    assert memory > 288 * MIB
    assert within(memory, lathe, *command, *drafter)["draft"]["proposed"] > 0
