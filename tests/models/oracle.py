"""Judges a tiny model's logits against transformers, with a tolerance that is simulated.

The reference runs twice: exactly, and with the roundings that the options permit. lathe rounds
other values than the simulation does, so its error is a different sample of the same size.
"""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type

from tests.helpers import reference
from tests.helpers.checkpoints import random_tokens
from tests.helpers.gguf_files import load_gguf_weights, write_gguf

TARGETS = ["x86-64", "x86-64-v3", "x86-64-v4-vnni"]
TUNED = {target: ("--cpu", target, "--emulate") for target in TARGETS}

# A matmul's sums take up to 2^8 roundings of 2^-24, which add up as a random walk, to 2^-20.
# A token passes through about 2^4 such steps, on each side of the comparison.
F32_NOISE = 2.0**-20 * 2**4

# How far one sample of the noise may exceed another, in root mean square and at its largest.
RMS_MARGIN, PEAK_MARGIN = 1.5, 3


def parametrize_options(options):
    return pytest.mark.parametrize("options", options.values(), ids=options)


every_target = parametrize_options(TUNED)
every_path = parametrize_options({"O0": ("-O0",)} | TUNED)
plain_and_tuned = parametrize_options({"O0": ("-O0",), "tuned": ()})


@dataclass(frozen=True)
class Subject:
    """A file for lathe, and the same weights in transformers."""

    path: Path
    model: torch.nn.Module
    types: dict[str, Type]  # By parameter. Those that are absent are f32.

    @classmethod
    def safetensors(cls, folder):
        return cls(folder, reference.load_model(folder), {})

    @classmethod
    def gguf(cls, folder, formats):
        path = write_gguf(folder, folder.with_name(f"{folder.name}.gguf"), formats)
        model = reference.load_model(folder)
        return cls(path, model, load_gguf_weights(model, path))

    def tokens(self, count=83):
        """The default spans blocks of attention, and fills no tile of rows."""
        return random_tokens(count, self.model.config.vocab_size)

    def check(self, lathe, *options, tokens=None):
        """Checks both programs, prefill and then decode for the last few rows."""
        tokens = tokens or self.tokens()
        actual = lathe.logits(self.path, tokens, "--prompt-tokens", len(tokens) - 5, *options)
        exact = reference.logits(self.model, tokens)
        assert_as_close(actual, exact, reference.logits(self._rounding_model(options), tokens))

    def _rounding_model(self, options):
        if "-O0" in options:
            return self.model
        model = copy.deepcopy(self.model)
        f16_cache = "f32" not in options
        for name, module in model.named_modules():
            if not isinstance(module, torch.nn.Linear):
                continue
            embedding = self.types.get("model.embed_tokens.weight", Type.F32)  # For a tied head.
            kind = self.types.get(f"{name}.weight", embedding)
            module.register_forward_pre_hook(lambda _, x, kind=kind: round_activations(*x, kind))
            if f16_cache and name.endswith(("k_proj", "v_proj")):
                module.register_forward_hook(lambda _module, _x, y: y.half().float())
        return model


def assert_as_close(actual, exact, simulated):
    """Asserts that `actual` is about as close to `exact` as `simulated` is, or closer."""
    assert actual.shape == exact.shape
    error, noise, floor = actual - exact, simulated - exact, F32_NOISE * _rms(exact)
    assert _rms(error) <= RMS_MARGIN * (_rms(noise) + floor)
    assert np.abs(error).max() <= PEAK_MARGIN * (np.abs(noise).max() + floor)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


def _rms(values):
    return np.sqrt(np.square(values, dtype=np.float64).mean())


def round_activations(x, weight_type):
    """The coarsest activations that a matmul with such weights may use."""
    if weight_type in (Type.F32, Type.F16):
        return x
    if weight_type == Type.BF16:
        return x.bfloat16().float()
    blocks = x.unflatten(-1, (-1, 32))
    step = blocks.abs().amax(-1, keepdim=True).clamp(min=torch.finfo().tiny) / 127
    return ((blocks / step).round() * step).flatten(-2)
