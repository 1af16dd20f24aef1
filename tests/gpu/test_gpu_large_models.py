"""A real model, and a real vocabulary, on lavapipe. `pytest -rP` prints the figures."""

import numpy as np
import pytest

from tests.helpers import reference
from tests.helpers.checkpoints import tiny_checkpoint
from tests.models import smollm2_data
from tests.models.oracle import Subject

PROMPT, TOKENS = 112, 128


@pytest.fixture(scope="module")
def tokens(smollm2):
    return smollm2_data.text_windows(smollm2)[0][:TOKENS]


@pytest.fixture(scope="module")
def expected(smollm2, tokens):
    return reference.logits(reference.load_model(smollm2), tokens)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["BF16", "Q4_K_M"])
def test_smollm2_is_as_accurate_as_on_the_cpu(
    vulkan, smollm2, smollm2_ggufs, tokens, expected, recipe
):
    model = smollm2_ggufs.get(recipe, smollm2)
    plan = vulkan.json("explain", model, *vulkan.options)
    assert plan["device"] == plan["prefill_device"] == "vulkan:0"
    assert plan["memory_by_device"]["cpu"]["weight_bytes"] == 0
    cpu = vulkan.logits(model, tokens, "--device", "cpu")
    gpu = vulkan.rows(model, tokens, prompt=PROMPT)
    for phase, rows in ("prefill", slice(PROMPT)), ("decode", slice(PROMPT, None)):
        on_cpu, on_gpu = (reference.mean_kl(expected[rows], x[rows]) for x in (cpu, gpu))
        print(f"{phase}: KL {on_gpu:.3e}, and {on_cpu:.3e} on the CPU")
        assert on_gpu <= 1.1 * on_cpu + 1e-3


def test_a_packed_head_of_156000_rows(vulkan, tmp_path):
    folder = tiny_checkpoint(tmp_path / "model", vocab_size=156_000, num_hidden_layers=1)
    subject = Subject.gguf(folder, "q4_0")
    logits = vulkan.check(subject, prompt=6, count=12)
    assert np.isfinite(logits).all()

    prompt = subject.tokens(3)
    run = "run", subject.path, "--tokens", ",".join(map(str, prompt)), "-n", 4, "--temp", 0
    reply = vulkan.json(*run, *vulkan.options)["tokens"]
    assert reply == vulkan.rows(subject.path, prompt + reply, prompt=3)[2:-1].argmax(-1).tolist()
