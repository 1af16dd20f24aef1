"""Taps, multi-token-prediction heads and their drafter, against transformers."""

import dataclasses
import functools
import json
import shutil

import numpy as np
import pytest
import torch

from tests.families.subjects import assert_within_1e4, save_family
from tests.families.table import BASE, EVERY
from tests.gpu.conftest import cuda, gpu, metal, vulkan  # noqa: F401
from tests.gpu.test_gpu_accuracy import on
from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors, random_tokens, tiny_tokenizer
from tests.helpers.cli import Lathe
from tests.helpers.mtp import add_head
from tests.models.oracle import assert_same_bits

VOCABULARY = BASE["vocab_size"]
TOKENS, PROMPT = random_tokens(72, VOCABULARY), 67
WANTED = slice(PROMPT // 2, None)  # The driver asks for the logits of half of the prompt.
EXACT = {"kv": "f32"}  # With f32 weights, the CPU then rounds to nothing coarser.


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A family's folder, with its head if it can have one."""

    @functools.cache
    def make(name):
        folder = save_family(EVERY[name], tmp_path_factory.mktemp(name) / "model")
        return folder, add_head(folder) if name.startswith(("qwen35", "deep", "glm")) else None

    return make


@pytest.fixture
def driver(bin_dir):
    return Lathe(bin_dir / "mtp_driver")


def ask(driver, model, status=0, **request):
    request = {"model": str(model), "tokens": TOKENS, "prompt": PROMPT} | request
    result = driver(stdin=json.dumps(request), status=status)
    return result.stderr if status else json.loads(result.stdout)


def rows(values, width):
    return np.float32(values).reshape(-1, width)


def assert_head_matches(answer, head):
    states = head.target_states(TOKENS)
    logits, own = head.run(TOKENS[1:], states[:-1])
    assert_within_1e4(rows(answer["target"]["taps"], states.shape[1]), states.numpy())
    assert_within_1e4(rows(answer["head"]["taps"], states.shape[1]), own.numpy())
    assert_within_1e4(rows(answer["head"]["logits"], VOCABULARY), logits[WANTED].numpy())


@pytest.mark.parametrize("name", ["qwen35", "qwen35_moe", "deepseek_v3", "glm52", *slow("glm5")])
def test_a_head_matches_transformers_in_both_containers(driver, made, name):
    folder, head = made(name)
    for path in folder, head.write_gguf(folder, folder.with_suffix(".gguf")):
        answer = ask(driver, path, chunk=29, **EXACT)
        assert_head_matches(answer, head)
        assert sorted(answer["borrowed"]) == ["output.weight", "token_embd.weight"]


@on("cuda", *slow("vulkan", "metal"))
@pytest.mark.parametrize("name", ["qwen35", *slow("qwen35_moe", "deepseek_v3", "glm52")])
@pytest.mark.parametrize("optimize", [True, *slow(False)])
def test_a_head_on_a_gpu(gpu, driver, made, name, optimize):  # noqa: F811
    folder, head = made(name)
    on_gpu = dataclasses.replace(gpu, program=driver.program)
    tokens = TOKENS[:16]
    request = {"device": gpu.device, "tokens": tokens, "optimize": optimize} | EXACT
    answer = ask(on_gpu, folder, prompt=12, prefill_mode="device-f32", **request)
    logits, _ = head.run(tokens[1:], head.target_states(tokens)[:-1])
    assert_within_1e4(rows(answer["head"]["logits"], VOCABULARY), logits[6:].numpy())


@pytest.mark.parametrize(
    "name", ["qwen3_moe", "gemma4_ple", *slow("qwen3", "gpt2", "gpt_oss", "gemma3", "glm52")]
)
def test_taps_are_the_layers_outputs_and_change_no_logit(driver, made, name):
    folder, _ = made(name)
    model = reference.load_model(folder)
    layers = model.transformer.h if name == "gpt2" else model.model.layers
    outputs = []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, y: outputs.append(y[0].reshape(len(TOKENS), -1)))
    reference.logits(model, TOKENS)
    taps = [len(layers) - 1, 0]
    tapped, plain = (ask(driver, folder, taps=t, **EXACT)["target"] for t in (taps, []))
    expected = torch.cat([outputs[layer] for layer in taps], 1).numpy()
    assert_within_1e4(rows(tapped["taps"], expected.shape[1]), expected)
    assert_same_bits(np.float32(tapped["logits"]), np.float32(plain["logits"]))


@on("cuda", *slow("vulkan", "metal"))
def test_taps_change_no_logit_on_a_gpu(gpu, driver, made):  # noqa: F811
    folder, head = made("qwen35_moe")
    path = head.write_gguf(folder, folder.with_name("q8_0.gguf"), "q8_0")
    on_gpu = dataclasses.replace(gpu, program=driver.program)
    request = {"device": gpu.device, "tokens": TOKENS[:12], "prompt": 9}
    tapped, plain = (ask(on_gpu, path, taps=t, **request)["target"] for t in ([0, 2, 3], []))
    assert len(tapped["taps"]) == 12 * 3 * head.config.hidden_size
    assert_same_bits(np.float32(tapped["logits"]), np.float32(plain["logits"]))


def test_the_drafter_guesses_as_an_uncached_head_does(driver, made):
    folder, head = made("qwen35")
    tokens = random_tokens(330, VOCABULARY)
    states = head.target_states(tokens)
    script, expected = [], []

    def guesses(count, *runs):
        seen = [position for run in runs for position in run]
        return head.guess([tokens[position + 1] for position in seen], states[seen], count)

    # Earlier guesses leave nothing behind, however many of them were right.
    for end, count in (9, 4), (10, 1), (14, 3):
        script += [["follow", 0, end], ["propose", 0, count]]
        expected += [guesses(count, range(end))]
    # With no new state there is nothing to guess from.
    script += [["propose", 0, 2]]
    expected += [[]]
    # Rows wait while nothing is drafted, and a copy goes its own way.
    script += [["follow", 0, 17], ["fork", 0, 1], ["follow", 0, 300], ["follow", 0, 302]]
    script += [["follow", 1, 20], ["propose", 0, 2, 1, 4]]
    expected += [guesses(2, range(302)), guesses(4, range(20))]
    # Cutting what waits loses nothing. Cutting further loses the row for the last position.
    script += [["follow", 1, 30], ["truncate", 1, 25], ["propose", 1, 3]]
    script += [["truncate", 1, 6], ["follow", 1, 9], ["propose", 1, 3]]
    expected += [guesses(3, range(25)), guesses(3, range(5), range(6, 9))]
    # Rows that it never hears of are left out.
    script += [["follow", 2, 4], ["skip", 2, 40], ["follow", 2, 43], ["propose", 2, 3]]
    expected += [guesses(3, range(4), range(40, 43))]
    answer = ask(driver, folder, tokens=tokens, prompt=328, script=script, **EXACT)
    assert answer["guesses"] == expected


def test_a_head_that_draws_with_the_targets_noise_is_accepted(lathe, made):
    """At this temperature the noise decides, so even a random head is mostly right."""
    folder, _ = made("qwen35_moe")
    tiny_tokenizer(VOCABULARY).save_pretrained(folder)
    sampling = "--temp", 20, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--seed", 1
    command = "run", folder, "-p", "Once", "-n", 40, "--ignore-eos", *sampling
    drafted = lathe.json(*command, "--draft", "mtp", "--draft-tokens", 3)
    assert drafted["tokens"] == lathe.json(*command, "--draft", "off")["tokens"]
    assert drafted["draft"]["accepted"] > drafted["draft"]["proposed"] / 2


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda t: t.pop("mtp.norm.weight"), "nextn.shared_head_norm.weight is missing"),
        (lambda t: t.update({"mtp.fc.weight": torch.ones(64, 64)}), "mtp.fc.weight has the shape"),
        (lambda t: t.update({"mtp.gain.weight": torch.ones(4)}), "mtp.gain.weight has no place"),
        (lambda t: t.update({"mtp.fc.weight": torch.ones(4).long()}), "unsupported type"),
        (
            lambda t: [t.pop(name) for name in list(t) if name.startswith("mtp.")],
            "no multi-token-prediction head, which conversions often drop",
        ),
    ],
)
def test_a_faulty_head_is_refused_and_the_model_still_runs(driver, made, tmp_path, edit, cause):
    folder = shutil.copytree(made("qwen35")[0], tmp_path / "model")
    with edited_tensors(folder) as tensors:
        edit(tensors)
    assert cause in ask(driver, folder, status=1, **EXACT)
    assert ask(driver, folder, taps=[2], **EXACT)["target"]["logits"]


def test_other_families_and_layers_are_refused(driver, made):
    folder, _ = made("qwen3_moe")
    assert "only Qwen3.5 and 3.6, DeepSeek-V3 and GLM-5" in ask(driver, folder, status=1)
    assert "outputs that the drafter reads" in ask(driver, folder, status=1, taps=[3])
