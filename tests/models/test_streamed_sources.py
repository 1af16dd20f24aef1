"""Experts that must be put together, rounded or packed again as they arrive."""

import pytest

from tests.helpers.checkpoints import edited_tensors, random_tokens, tiny_checkpoint
from tests.helpers.prequantized import Awq, Fp8, Gptq, Mlx, edit_config
from tests.models.oracle import assert_same_bits

TOKENS = random_tokens(24)
SPLIT = "--prompt-tokens", 18
STREAMED = "--expert-slots", 2
PLAIN_STACKS = "--disable-pass", "stream-experts"


@pytest.fixture
def mixtral(tmp_path):
    return tiny_checkpoint(tmp_path / "model", family="mixtral", num_local_experts=5)


def assert_streams(lathe, model, *options):
    expected = lathe.logits(model, TOKENS, *SPLIT, *options, *PLAIN_STACKS)
    assert_same_bits(lathe.logits(model, TOKENS, *SPLIT, *options, *STREAMED), expected)


@pytest.mark.parametrize(
    "scheme",
    [
        Awq(32),
        *(
            pytest.param(s, marks=pytest.mark.slow)
            for s in (Mlx(3, 32), Gptq(4, 32), Fp8((40, 32)))
        ),
    ],
    ids=lambda scheme: type(scheme).__name__,
)
def test_prequantized_experts(lathe, mixtral, scheme):
    with edited_tensors(mixtral) as tensors:
        names = [name for name in tensors if ".experts." in name]
        assert len(names) == 2 * 5 * 3
        for name in names:
            parts, _ = scheme.pack(tensors.pop(name))
            module = name.removesuffix(".weight")
            tensors |= {f"{module}.{part}": x.contiguous() for part, x in parts.items()}
    edit_config(mixtral, scheme.config)
    assert_streams(lathe, mixtral)


def test_experts_that_are_quantized_at_load(lathe, mixtral):
    assert_streams(lathe, mixtral, "--quantize", "q4_0")


def test_an_artifact_that_was_packed_for_another_target(lathe, mixtral, tmp_path):
    options = "--quantize", "q4_0"
    targets = "--target", "cuda:sm_80", "--target", "host"
    lathe("compile", mixtral, *options, *targets, "-o", artifact := tmp_path / "model.lathe")
    expected = lathe.logits(mixtral, TOKENS, *SPLIT, *options, *PLAIN_STACKS)
    for streamed in (), STREAMED:
        assert_same_bits(lathe.logits(artifact, TOKENS, *SPLIT, *streamed), expected)
