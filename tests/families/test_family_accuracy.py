"""Every family on the CPU, against transformers, through prefill and then decode."""

import contextlib

import numpy as np
import pytest
import torch

from tests.families.subjects import CPU, HALVES, assert_within_1e4, each
from tests.families.table import EVERY, FAMILIES, QUANTIZED
from tests.gpu.gpus import Rounding, assert_phases_as_close
from tests.helpers import reference
from tests.models.oracle import TUNED, parametrize_options


@each(EVERY, QUANTIZED)
def test_plain(lathe, case):
    assert_within_1e4(case.run(lathe, "-O0"), case.exact)


@each(EVERY, QUANTIZED)
def test_tuned(lathe, case):
    case.assert_rounded(case.run(lathe), CPU)


@each(FAMILIES)
def test_an_f32_cache_leaves_only_f32_rounding(lathe, case):
    assert_within_1e4(case.run(lathe, "--kv", "f32", *TUNED["x86-64-v3"]), case.exact)


@parametrize_options(TUNED)
@each(QUANTIZED)
def test_targets(lathe, case, options):
    case.assert_rounded(case.run(lathe, *options), CPU)


@each(EVERY, QUANTIZED)
def test_the_bounds_notice_every_tensor(case, name):
    """The reference, with one tensor changed, stands in for a lathe that misuses that tensor."""
    roundings = [CPU, HALVES, Rounding(matrix=True)]
    simulations = [rounding.logits(case, case.tokens(), case.prompt) for rounding in roundings]
    unnoticed = []
    for tensor, weight in reference.weights(case.model).items():
        if any(part in tensor for part in ("vision", "visual", "multi_modal")):
            continue
        with perturbed(weight, 1 if name in QUANTIZED else 0.1):
            wrong = reference.logits(case.model, case.tokens())
        with pytest.raises(AssertionError):
            assert_within_1e4(wrong, case.exact)
        for simulated in simulations:
            with contextlib.suppress(AssertionError):
                assert_phases_as_close(wrong, case.exact, simulated, case.prompt)
                unnoticed.append(tensor)
    assert not unnoticed


@contextlib.contextmanager
def perturbed(weight, share):
    """Adds noise, as a share of the tensor's size. A norm would cancel all of a scalar but sign."""
    original = weight.clone()
    noise = torch.tensor(np.random.default_rng(0).choice([-share, share], weight.shape))
    weight += -2 * weight if weight.numel() == 1 else noise * weight.square().mean().sqrt()
    try:
        yield
    finally:
        weight.copy_(original)
