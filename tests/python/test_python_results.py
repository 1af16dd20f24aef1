"""The package gives what the command line and transformers give."""

import filecmp
import json
import logging

import lathe
import numpy as np
import pytest
import torch
import transformers

from tests.families.subjects import save_family
from tests.families.table import FAMILIES
from tests.helpers import reference
from tests.helpers.checkpoints import random_tokens
from tests.helpers.prose import manual
from tests.models.oracle import Subject, assert_as_close, assert_same_bits

PROMPT = "The naïve lathe turns 木"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": PROMPT}]
GREEDY = {"temperature": 0, "max_tokens": 24, "ignore_eos": True}


def as_cli_prints(reply):
    keys = "text", "tokens", "prompt_tokens", "finish_reason", "seed"
    return {key: getattr(reply, key) for key in keys}


@pytest.mark.parametrize(
    "options, flags",
    [
        ({"temperature": 0}, ["--temp", 0]),
        ({"temperature": 1.5, "top_k": 5}, ["--temp", 1.5, "--top-k", 5]),
        ({"temperature": 1, "top_p": 0.4}, ["--temp", 1, "--top-p", 0.4]),
        ({"temperature": np.float32(1), "min_p": 0.5}, ["--temp", 1, "--min-p", 0.5]),
    ],
)
def test_replies_are_the_command_lines(cli, artifact, model, options, flags):
    options = options | {"max_tokens": np.int64(24), "seed": 2**64 - 1}
    run = "run", artifact, PROMPT, "-c", 1024, "-n", 24, "--seed", 2**64 - 1, *flags
    assert as_cli_prints(model.generate(PROMPT, **options)).items() <= (
        cli.json(*run, "--raw").items()
    )
    assert as_cli_prints(model.chat(MESSAGES, **options)).items() <= (
        cli.json(*run, "--system", "Be brief.").items()
    )


def test_logits_are_the_command_lines_and_close_to_transformers(cli, folder, artifact, model):
    tokens = random_tokens(300)  # Several turns at the model.
    logits = model.logits(tokens)
    assert logits.dtype == np.float32
    assert_same_bits(logits, cli.logits(artifact, tokens, "-c", 1024))
    subject = Subject.safetensors(folder)
    exact, rounded = (
        reference.logits(twin, tokens) for twin in (subject.model, subject.rounding_model(()))
    )
    assert_as_close(logits, exact, rounded)

    for last in 0, 1, 200:
        assert_same_bits(model.logits(tokens, last=last), logits[300 - last :])
    assert_same_bits(model.logits(np.repeat(tokens, 2).astype(np.uint16)[::2]), logits)


def test_a_real_model_chats_as_in_transformers(smollm2):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    output = reference.load_model(smollm2).generate(
        torch.tensor([prompt]), max_new_tokens=16, do_sample=False
    )
    expected = output[0, len(prompt) :].tolist()
    with lathe.load(smollm2) as model:
        reply = model.chat(messages, temperature=0, max_tokens=16)
        assert (reply.tokens, reply.prompt_tokens) == (expected, len(prompt))
        assert reply.text == tokenizer.decode(expected, skip_special_tokens=True)
        assert reply.finish_reason == "stop"

        text = manual()[:2000] + PROMPT + "\0"
        assert model.tokenize(text) == tokenizer.encode(text)
        assert model.detokenize(model.tokenize(text)) == text


def test_penalties_and_bias_steer_as_they_are_defined(model):
    bias = {7: 2.5, 9: -np.inf}
    steering = {"presence_penalty": 0.5, "frequency_penalty": 0.75, "repetition_penalty": 1.25}
    prompt = random_tokens(20)
    tokens = model.generate(prompt, logit_bias=bias, **steering, **GREEDY).tokens
    assert tokens != model.generate(prompt, **GREEDY).tokens

    repetition = transformers.RepetitionPenaltyLogitsProcessor(1.25)
    for i, row in enumerate(model.logits(prompt + tokens[:-1], last=len(tokens))):
        scores = repetition(torch.tensor([prompt + tokens[:i]]), torch.tensor(row[None]))[0].numpy()
        counts = np.bincount(np.array(tokens[:i], int), minlength=len(scores))
        scores -= 0.5 * (counts > 0) + 0.75 * counts
        scores[list(bias)] += list(bias.values())
        assert scores.argmax() == tokens[i]


def test_streams_join_to_the_whole_reply(model):
    options = {"temperature": 1, "seed": 3, "max_tokens": 100, "ignore_eos": True}
    for stream, whole in (
        (model.stream(PROMPT, **options), model.generate(PROMPT, **options)),
        (model.stream_chat(MESSAGES, **options), model.chat(MESSAGES, **options)),
    ):
        pieces = list(stream)
        assert len(pieces) > 10 and all(pieces)
        assert "".join(pieces) == whole.text
        assert as_cli_prints(stream.finish()) == as_cli_prints(whole)


def test_a_stop_string_never_shows(model):
    options = {"temperature": 1, "seed": 3, "max_tokens": 100, "ignore_eos": True}
    text = model.generate(PROMPT, **options).text
    stop = text[30:36]
    for given in stop, ["never said", stop]:
        stream = model.stream(PROMPT, stop=given, **options)
        assert "".join(stream) == text[: text.index(stop)]
        assert stream.finish().finish_reason == "stop"


def test_replies_end_at_their_limits(model):
    nothing = model.generate(PROMPT, max_tokens=0)
    assert (nothing.text, nothing.tokens, nothing.finish_reason) == ("", [], "length")
    assert list(model.stream(PROMPT, max_tokens=0)) == []
    full = model.generate(random_tokens(1020), ignore_eos=True, max_tokens=None)
    assert (len(full.tokens), full.finish_reason) == (4, "length")


def test_a_chat_template_may_be_replaced(model):
    template = "{{ messages[-1].content }}{{ '!' if enable_thinking else '?' }}"
    reply = model.chat(MESSAGES, chat_template=template, thinking=False, **GREEDY)
    assert reply.tokens == model.generate(PROMPT + "?", **GREEDY).tokens


def test_a_template_cannot_steer_the_terminal_through_its_error(model):
    with pytest.raises(lathe.Error, match=r"\\x1b\[31m"):
        model.chat(MESSAGES, chat_template="{{ raise_exception('\x1b[31m') }}")


@pytest.mark.parametrize("family", ["llama", "qwen35"])
def test_caches_spare_what_they_hold_and_change_nothing(family, artifact, tmp_path):
    path = artifact if family == "llama" else save_family(FAMILIES[family], tmp_path)
    with lathe.load(path, context=1024) as model:
        prompt, other = random_tokens(200), random_tokens(150)[::-1]
        cache = lathe.Cache(model)
        first = model.generate(prompt, cache=cache, **GREEDY)
        model.generate(other, **GREEDY)
        longer = prompt + first.tokens + [5, 6]
        warm = model.generate(longer, cache=cache, **GREEDY)
        cold = model.generate(longer, **GREEDY)
        assert (first.computed_tokens, warm.computed_tokens, cold.computed_tokens) == (200, 3, 226)
        assert warm.tokens == cold.tokens

        for text in longer, prompt[:100] + other:
            assert_same_bits(model.logits(text, last=3, cache=cache), model.logits(text)[-3:])


def test_artifacts_are_the_command_lines(cli, folder, artifact, tmp_path):
    ours, theirs = tmp_path / "ours.lathe", tmp_path / "theirs.lathe"
    lathe.compile(folder, output=ours)
    assert filecmp.cmp(ours, artifact, shallow=False)

    lathe.compile(folder, output=ours, target=["x86-64", "aarch64"], optimize=False)
    cli("compile", folder, "-o", theirs, "--target", "x86-64", "--target", "aarch64", "-O0")
    assert filecmp.cmp(ours, theirs, shallow=False)


@pytest.mark.parametrize(
    "options, flags",
    [
        ({}, ["--stage", "graph"]),
        ({"stage": "kernel", "quantize": "q4_0"}, ["--stage", "kernel", "--quantize", "q4_0"]),
        ({"stage": "plan", "target": "cuda:sm_90"}, ["--stage", "plan", "--target", "cuda:sm_90"]),
        (
            {"kv": "q8", "disable_pass": ["fuse-attention"]},
            ["--stage", "graph", "--kv", "q8", "--disable-pass", "fuse-attention"],
        ),
    ],
)
def test_ir_is_the_command_lines(cli, folder, options, flags):
    assert lathe.ir(folder, **options) == cli("inspect", folder, *flags).stdout


def test_ir_compiles_again(folder, model):
    with lathe.load(folder, ir=lathe.ir(folder, stage="import"), context=64) as again:
        assert_same_bits(again.logits(PROMPT), model.logits(PROMPT))


def test_info_and_notices(cli, folder, caplog, capfd, monkeypatch, tmp_path):
    monkeypatch.setenv("LATHE_CACHE_DIR", str(tmp_path))
    with caplog.at_level(logging.WARNING), lathe.load(folder, optimize=False, context=77) as model:
        info = model.info
    assert caplog.record_tuples == [("lathe", logging.WARNING, "lathe: compiling")]
    assert capfd.readouterr() == ("", "")
    config = json.loads((folder / "config.json").read_text())
    assert (info.vocabulary, info.context, info.device) == (config["vocab_size"], 77, "cpu")
    assert info.has_tokenizer and info.has_chat_template and info.compile_seconds > 0
    assert lathe.__version__ in cli("--version").stdout.split()


def test_a_gpu_serves_whichever_thread_calls(cli, bin_dir, folder, python):
    env = {"LATHE_CUDA_LIBRARY": bin_dir.parent / "stand-ins/libcuda.so.1"}
    script = """if True:
        import sys, lathe
        model = lathe.load(sys.argv[1], device="cuda", context=64, optimize=False, strict=True)
        stream = model.stream([3, 4, 5], temperature=0, max_tokens=4)
        print(model.info.device, stream.finish().tokens)"""
    flags = "--device", "cuda", "-c", 64, "-O0", "--tokens", "3,4,5", "--temp", 0, "-n", 4
    tokens = cli.json("run", folder, *flags, env=env)["tokens"]
    assert python("-c", script, folder, env=env).stdout == f"cuda:0 {tokens}\n"
