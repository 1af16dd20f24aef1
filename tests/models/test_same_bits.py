"""A token's logits do not depend on how it was scheduled."""

import pytest

from tests.helpers.checkpoints import random_tokens, tiny_checkpoint
from tests.helpers.gguf_files import write_gguf
from tests.models import smollm2_data
from tests.models.oracle import assert_same_bits, every_path, every_target, plain_and_tuned

SCHEDULES = [
    ("-t", 1, "--chunk", 512),
    ("-t", 3, "--chunk", 512),
    ("-t", 2, "--chunk", 7),
    ("-t", 2, "--chunk", 1),
    ("-t", 1, "--prompt-tokens", 100),
]


def check_schedules(lathe, model, tokens, *options, schedules=SCHEDULES):
    expected = lathe.logits(model, tokens, "-t", 2, "--chunk", 512, *options)
    for schedule in schedules:
        assert_same_bits(lathe.logits(model, tokens, *schedule, *options), expected)


def check_artifact(lathe, model, tokens, artifact, *options):
    lathe("compile", model, "-o", artifact, *options)
    split = "--prompt-tokens", len(tokens) - 5
    assert_same_bits(
        lathe.logits(artifact, tokens, *split), lathe.logits(model, tokens, *split, *options)
    )


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Floats, codes with a zero point, with a minimum, and with two scales for 32 weights."""
    folder = tiny_checkpoint(
        tmp_path_factory.mktemp("mixed"), hidden_size=256, intermediate_size=256, vocab_size=331
    )
    formats = {"attn_output": "bf16", "ffn_down": "q6_k", "output": "q4_0", "token_embd": "f16"}
    return write_gguf(
        folder, folder / "mixed.gguf", lambda name: formats.get(name.split(".")[-2], "q4_k")
    )


@pytest.fixture(params=["safetensors", "Q4_K_M"])
def real_model(request, smollm2, smollm2_ggufs):
    return smollm2_ggufs.get(request.param, smollm2)


def test_smollm2_schedules(lathe, smollm2, real_model):
    check_schedules(lathe, real_model, smollm2_data.text_windows(smollm2)[0][:150])


def test_smollm2_artifact(lathe, smollm2, real_model, tmp_path):
    tokens = smollm2_data.text_windows(smollm2)[0][:150]
    check_artifact(lathe, real_model, tokens, tmp_path / "model.lathe")


@every_path
def test_schedules(lathe, mixed, options):
    check_schedules(lathe, mixed, random_tokens(530), *options)


@every_target
def test_every_count_of_rows_around_the_tiles(lathe, mixed, options):
    schedules = [("--chunk", rows) for rows in (2, 3, 4, 5, 6, 8, 9, 12, 13, 16, 17, 32, 33)]
    check_schedules(lathe, mixed, random_tokens(70), *options, schedules=schedules)


@plain_and_tuned
def test_schedules_with_a_sliding_window(lathe, tmp_path, options):
    folder = tiny_checkpoint(tmp_path, family="mistral", sliding_window=70)
    check_schedules(lathe, folder, random_tokens(1000), *options)


def test_later_tokens_and_context_length_change_nothing(lathe, mixed):
    tokens = random_tokens(200)
    assert_same_bits(lathe.logits(mixed, tokens[:77], "-c", 77), lathe.logits(mixed, tokens)[:77])


@plain_and_tuned
def test_artifact(lathe, mixed, tmp_path, options):
    check_artifact(lathe, mixed, random_tokens(83), tmp_path / "model.lathe", *options)


def test_artifact_of_weights_quantized_by_the_compiler(lathe, tmp_path):
    folder = tiny_checkpoint(tmp_path, tie_word_embeddings=True)
    check_artifact(lathe, folder, random_tokens(83), folder / "model.lathe", "--quantize", "q4_0")
