"""`lathe eval`, against transformers."""

import math
import os
import subprocess

import numpy as np
import pytest
import torch
import transformers
from tokenizers.processors import TemplateProcessing

from tests.helpers import reference
from tests.helpers.checkpoints import random_tokens, tiny_checkpoint
from tests.helpers.prose import manual
from tests.models.oracle import F32_NOISE

TEXT = manual()[:400]


def close(value):
    """At -O0 logits near 1 are off by F32_NOISE, and a log-probability by twice that."""
    return pytest.approx(value, abs=2 * F32_NOISE)


def scored(folder, windows, skip=1):
    """The logits that predict the scored tokens, and their mean loss."""
    model = reference.load_model(folder)
    logits = np.concatenate([reference.logits(model, w)[skip - 1 : -1] for w in windows])
    targets = torch.tensor([token for window in windows for token in window[skip:]])
    return logits, torch.nn.functional.cross_entropy(torch.tensor(logits).double(), targets).item()


def joined(tokens):
    return ",".join(map(str, tokens))


@pytest.mark.parametrize(("context", "skip"), [(1024, 1), (70, 1), (70, 36)])
def test_scores_are_those_of_transformers(lathe, chat_model, tmp_path, context, skip):
    other = tiny_checkpoint(tmp_path / "other", seed=1)
    (tmp_path / "text").write_text(TEXT, encoding="utf-16")
    ids = transformers.AutoTokenizer.from_pretrained(chat_model)(TEXT).input_ids
    windows = [ids[at : at + context] for at in range(0, len(ids), context)]
    (actual, loss), (expected, other_loss) = (scored(m, windows, skip) for m in (chat_model, other))

    options = "-f", tmp_path / "text", "-O0", "-c", context, "--skip", skip
    result = lathe.json("eval", chat_model, *options, "--against", other)
    assert (result["tokens"], result["windows"]) == (len(actual), len(windows))
    assert math.log(result["perplexity"]) == close(loss)
    assert math.log(result["reference_perplexity"]) == close(other_loss)
    assert result["kl_mean"] == close(reference.mean_kl(expected, actual))
    assert result["top1_agreement"] == np.mean(expected.argmax(1) == actual.argmax(1))
    alone = lathe.json("eval", chat_model, *options)
    assert alone["perplexity"] == result["perplexity"] and "kl_mean" not in alone


def test_the_reference_is_not_quantized(lathe, bare_model):
    tokens = random_tokens(90)
    command = "eval", bare_model, "--tokens", joined(tokens), "--against", bare_model
    same = lathe.json(*command)
    assert (same["kl_mean"], same["top1_agreement"]) == (0, 1)
    exact, rounded = (lathe.logits(bare_model, tokens, *q)[:-1] for q in ([], ["--quantize=q4_0"]))
    result = lathe.json(*command, "--quantize", "q4_0")
    assert result["kl_mean"] == close(reference.mean_kl(exact, rounded))
    assert result["top1_agreement"] == np.mean(exact.argmax(1) == rounded.argmax(1)) < 1
    assert f"{result['kl_mean']:.6f}" in lathe(*command, "--quantize", "q4_0").stdout


def test_every_window_starts_with_bos(lathe, editable_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(editable_model)
    ids = tokenizer(TEXT).input_ids[:99]
    bos = TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    tokenizer.backend_tokenizer.post_processor = bos
    tokenizer.backend_tokenizer.save(str(editable_model / "tokenizer.json"))
    result = lathe.json("eval", editable_model, "-O0", "-c", 41, "-n", 100, stdin=TEXT)
    _, loss = scored(editable_model, [[1, *ids[at : at + 40]] for at in (0, 40, 80)])
    assert result["tokens"] == 99 and math.log(result["perplexity"]) == close(loss)


def test_memory_does_not_grow_with_the_window(lathe, tmp_path):
    vocabulary, count = 65536, 768
    model = tiny_checkpoint(tmp_path / "wide", vocab_size=vocabulary, tie_word_embeddings=True)
    tokens = random_tokens(count, vocabulary)

    def run(count):
        command = [lathe.program, "eval", model, "-O0", "--tokens", joined(tokens[:count])]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return 1024 * usage.ru_maxrss, float(process.communicate()[0].split()[-1])

    (few, perplexity), (many, _) = run(200), run(count)
    assert many - few < 4 * vocabulary * (count - 200) / 4
    # 200 rows take two steps, which must join up. Four decimals of thousands lose nothing.
    assert math.log(perplexity) == close(scored(model, [tokens[:200]])[1])


def test_bad_input(lathe, lathe_run, chat_model, bare_model, chat_artifact, tmp_path):
    other = tiny_checkpoint(tmp_path / "other", vocab_size=300, tokenizer=True)
    assert "is empty" in lathe.error("eval", chat_model)
    assert "no token to score" in lathe_run.error("eval", chat_artifact, "a")
    assert "no token to score" in lathe.error("eval", chat_model, TEXT, "-c", 8, "--skip", 8)
    assert b"UTF-8" in lathe.error("eval", chat_model, stdin=b"a\xff")
    assert "--tokens" in lathe.error("eval", bare_model, TEXT)
    assert "token 320" in lathe.error("eval", bare_model, "--tokens", "1,2,320")
    assert "--against" in lathe.error("eval", chat_model, TEXT, "--against", tmp_path / "absent")
    assert "other tokens" in lathe.error("eval", chat_model, TEXT, "--against", other)
    assert "320 and 300" in lathe.error("eval", chat_model, "--tokens", "1,2", "--against", other)
