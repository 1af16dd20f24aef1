"""A real model on real text, against transformers in f32. `pytest -rP` prints the figures."""

import json
import statistics

import numpy as np
import pytest
import transformers

from tests.helpers import reference
from tests.models import smollm2_data

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def windows(smollm2):
    return smollm2_data.text_windows(smollm2)


@pytest.fixture(scope="module")
def model(smollm2):
    return reference.load_model(smollm2)


@pytest.fixture(scope="module")
def expected(model, windows):
    return [reference.logits(model, window) for window in windows]


def test_plain_logits_equal_the_reference(lathe, smollm2, windows, expected):
    error = np.abs(lathe.logits(smollm2, windows[0], "-O0") - expected[0]).max()
    print(f"largest error {error:.2e}")
    assert error <= 2e-3


def test_default_logits_are_close_to_the_reference(lathe, smollm2, windows, expected):
    kl = reference.mean_kl(expected[0], lathe.logits(smollm2, windows[0]))
    print(f"KL {kl:.2e}")
    assert kl < 1e-3


@pytest.mark.parametrize(
    "recipe",
    [
        pytest.param(recipe, marks=() if recipe == "Q4_K_M" else pytest.mark.slow)
        for recipe in smollm2_data.RECIPES
    ],
)
def test_gguf_is_as_accurate_as_in_llama_cpp(lathe, smollm2_ggufs, windows, expected, recipe):
    path = smollm2_ggufs[recipe]
    peer = json.loads(smollm2_data.LLAMA_CPP_RECORD.read_text())[recipe]
    assert peer["inputs"] == smollm2_data.fingerprint(path, windows), (
        "llama.cpp was measured on other weights or tokens: see record_llama_cpp.py"
    )
    actual = (lathe.logits(path, window) for window in windows)
    kl = statistics.mean(map(reference.mean_kl, expected, actual))
    print(f"KL {kl:.3e}, and {peer['kl']:.3e} in llama.cpp")
    assert kl <= 1.05 * peer["kl"] + 1e-4


def test_greedy_answer_is_the_reference_answer(lathe, smollm2, model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_tensors="pt"
    )
    prompt_tokens = prompt["input_ids"].shape[1]
    answer = model.generate(**prompt, do_sample=False, max_new_tokens=16)[0, prompt_tokens:]
    result = lathe.json("run", smollm2, QUESTION, "--temp", 0, "-n", 16)
    assert result["prompt_tokens"] == prompt_tokens
    assert result["text"] == tokenizer.decode(answer, skip_special_tokens=True)
    assert "Paris" in result["text"]


@pytest.mark.parametrize("recipe", ["Q4_0", "Q4_K_M"])
def test_quantized_answer_is_sensible(lathe, smollm2_ggufs, recipe):
    assert "Paris" in lathe("run", smollm2_ggufs[recipe], QUESTION, "--temp", 0, "-n", 16).stdout
