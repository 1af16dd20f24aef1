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
import transformers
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
        assert_as_close(actual, exact, reference.logits(self.rounding_model(options), tokens))

    def rounding_model(self, options):
        model = copy.deepcopy(self.model)
        kv = options[options.index("--kv") + 1] if "--kv" in options else None
        if kv == "q8":
            transformers.AttentionInterface.register("q8", _attention_over_q8)
            model.config._attn_implementation = "q8"
        if "-O0" in options:
            return model
        f16_cache = kv in (None, "f16")
        for name, module in model.named_modules():
            if not isinstance(module, torch.nn.Linear):
                continue
            embedding = self.types.get("model.embed_tokens.weight", Type.F32)  # For a tied head.
            kind = self.types.get(f"{name}.weight", embedding)
            module.register_forward_pre_hook(lambda _, x, kind=kind: round_activations(*x, kind))
            if f16_cache and name.endswith(("k_proj", "v_proj")):
                module.register_forward_hook(lambda _module, _x, y: y.half().float())
        return model


def _attention_over_q8(_module, q, k, v, _mask, scaling, sliding_window=None, **_):
    """Keys, after rope, and values are int8, with a scale for each head."""
    age = torch.arange(q.shape[2])[:, None] - torch.arange(q.shape[2])
    visible = (age >= 0) & (age < (sliding_window or q.shape[2]))
    mixed = torch.nn.functional.scaled_dot_product_attention(
        q, _round_to_int8(k), _round_to_int8(v), visible, scale=scaling, enable_gqa=True
    )
    return mixed.transpose(1, 2), None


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
    return _round_to_int8(x.unflatten(-1, (-1, 32))).flatten(-2)


def _round_to_int8(blocks):
    step = blocks.abs().amax(-1, keepdim=True).clamp(min=torch.finfo().tiny) / 127
    return (blocks / step).round() * step
