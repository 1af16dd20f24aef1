"""Published weights on real text, against transformers in f32. `pytest -rP` prints the figures."""

import pytest

from tests.helpers import hub, reference
from tests.models.smollm2_data import text_windows

QUESTION = ("What is the capital of France?",)
UNFINISHED = "--raw", "London is the capital of England. Rome is the capital of Italy. Paris is the"


@pytest.mark.parametrize(
    ("name", "prompt", "answer"),
    [
        ("openai-community/gpt2", UNFINISHED, "capital of France"),
        pytest.param(
            "ibm-granite/granite-3.1-1b-a400m-instruct", QUESTION, "Paris", marks=pytest.mark.slow
        ),
    ],
    ids=["gpt2", "granite"],
)
def test_checkpoint(lathe, name, prompt, answer):
    folder = hub.download(name)
    [tokens] = text_windows(folder, 1)
    expected = reference.logits(reference.load_model(folder), tokens)
    actual = lathe.logits(folder, tokens, "--prompt-tokens", len(tokens) - 32)
    kl = reference.mean_kl(expected, actual)
    reply = lathe("run", folder, *prompt, "--temp", 0, "-n", 16).stdout
    print(f"KL {kl:.2e}, and the reply {reply!r}")
    assert kl < 2e-3
    assert answer in reply
