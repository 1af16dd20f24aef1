"""In no family do a token's logits depend on how it was scheduled."""

from tests.families.subjects import each
from tests.families.table import FAMILIES, QUANTIZED
from tests.helpers.checkpoints import random_tokens
from tests.models.oracle import assert_same_bits
from tests.models.test_same_bits import SCHEDULES, check_artifact, check_schedules

TOKENS = random_tokens(300)  # Rings give back several pages, in prefill and in decode.


@each(FAMILIES, QUANTIZED)
def test_threads_chunks_and_phases(lathe, case):
    check_schedules(lathe, case.path, TOKENS, schedules=[*SCHEDULES, ("--chunk", 65)])


@each(QUANTIZED)
def test_plain_kernels(lathe, case):
    schedules = [("-t", 3, "--chunk", 7, "--prompt-tokens", 100)]
    check_schedules(lathe, case.path, TOKENS[:150], "-O0", schedules=schedules)


@each(FAMILIES, QUANTIZED)
def test_artifact(lathe, case, tmp_path):
    check_artifact(lathe, case.path, TOKENS, tmp_path / "model.lathe")


@each(QUANTIZED)
def test_later_tokens_and_context_length_change_nothing(lathe, case):
    short = lathe.logits(case.path, TOKENS[:77], "-c", 77)
    assert_same_bits(short, lathe.logits(case.path, TOKENS)[:77])
