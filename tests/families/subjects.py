"""Builds the table's models, with tokens for which no rounding changes a choice."""

import copy
import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode

from tests.families.table import BASE, DECODED, EVERY, QUANTIZED
from tests.gpu.gpus import Rounding, assert_phases_as_close
from tests.helpers import reference
from tests.helpers.checkpoints import TINY_CONFIG, random_tokens, save_random
from tests.helpers.gguf_files import write_gguf
from tests.models.oracle import Subject

MARGIN = 12  # The least gap at a top-k, in medians of how far the coarsest rounding moves it.
CPU, HALVES = Rounding(cpu=True), Rounding(matrix=True, matrix_attention=True)


@dataclass(frozen=True)
class Case(Subject):
    """A subject with tokens of its own."""

    length: int
    coarsest: Rounding

    @property
    def prompt(self):
        return self.length - DECODED

    def tokens(self, count=None):
        return self._tokens[:count]

    @functools.cached_property
    def _tokens(self):
        return decisive_tokens(self)

    @functools.cached_property
    def exact(self):
        return reference.logits(self.model, self.tokens())

    @functools.cached_property
    def f32_gguf(self):
        return write_gguf(self.path, self.path.with_name(f"{self.path.name}-f32.gguf"))

    def run(self, lathe, *options, path=None):
        flags = "--prompt-tokens", self.prompt, *options
        return lathe.logits(path or self.path, self.tokens(), *flags)

    def assert_rounded(self, actual, rounding):
        simulated = rounding.logits(self, self.tokens(), self.prompt)
        assert_phases_as_close(actual, self.exact, simulated, self.prompt)


class Cases(dict):
    """The table's rows by name. Each is made in `root` when it is first wanted."""

    def __init__(self, root):
        self.root = Path(root)

    def __missing__(self, name):
        if name in QUANTIZED:
            family, formats = QUANTIZED[name]
            subject = Subject.gguf(self[family].path, formats)
            length, coarsest = EVERY[family].length, CPU
        else:
            subject = Subject.safetensors(save_family(EVERY[name], self.root / name))
            length, coarsest = EVERY[name].length, HALVES
        self[name] = Case(subject.path, subject.model, subject.types, length, coarsest)
        return self[name]


def each(*tables):
    """Runs a test for these names. The fixture `case` follows."""
    return pytest.mark.parametrize("name", [name for table in tables for name in table])


def assert_within_1e4(actual, exact):
    """No logit is off by more than 1e-4 of their root mean square."""
    assert actual.shape == exact.shape
    assert np.abs(actual - exact).max() <= 1e-4 * np.sqrt(np.square(exact).mean())


def save_family(family, folder):
    settings = copy.deepcopy(TINY_CONFIG | BASE | family.config)
    if "layer_types" in settings:
        settings["num_hidden_layers"] = len(settings["layer_types"])
    settings["head_dim"] = settings.get("qk_rope_head_dim", settings["head_dim"])
    config = transformers.AutoConfig.for_model(family.model_type, **settings)
    # As large as what a layer adds, or else each layer would multiply the errors of the last.
    embedding = {} if config.tie_word_embeddings else {"embed_tokens.weight": (0, 1.5)}
    if family.wrapper:
        model_type, vision = family.wrapper
        config = transformers.AutoConfig.for_model(
            model_type,
            text_config=config,
            vision_config=dict(vision),
            tie_word_embeddings=config.tie_word_embeddings,
        )
    return save_random(config, folder, spreads=embedding | family.spreads)


def decisive_tokens(case):
    """Draws again each token for which a router or an indexer comes close to a tie.

    A token affects only later ones, so the first close call moves on until there is none.
    """
    vocabulary = case.model.config.get_text_config().vocab_size
    tokens, random = np.array(random_tokens(case.length, vocabulary)), np.random.default_rng(0)
    with _Gaps() as exact:
        reference.logits(case.model, tokens.tolist())
    if not exact.gaps:
        return tokens.tolist()
    with _Gaps() as rounded:
        case.coarsest.logits(case, tokens.tolist(), case.prompt)
    pairs = zip(exact.gaps, rounded.gaps, strict=True)
    margins = [MARGIN * (a - b).abs().nanmedian() for a, b in pairs]
    for _ in range(5000):
        narrow = (gaps < margin for gaps, margin in zip(exact.gaps, margins, strict=True))
        close = np.any([calls.reshape(case.length, -1).any(-1) for calls in narrow], 0)
        if not close.any():
            return tokens.tolist()
        tokens[close] = random.integers(vocabulary, size=close.sum())
        with _Gaps() as exact:
            reference.logits(case.model, tokens.tolist())
    raise AssertionError(f"no token at position {close.argmax()} leaves margins of {margins}")


class _Gaps(TorchFunctionMode):
    """For each top-k, how far the last score taken is from the next, in deviations of its row."""

    def __init__(self):
        super().__init__()
        self.gaps = []

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, torch.Tensor.topk):
            scores, count = args[0], result.indices.shape[-1]
            if count < scores.shape[-1]:
                ranked = scores.sort(descending=True).values
                ranked[ranked.isinf()] = torch.nan  # Masked, so no rival.
                deviation = (ranked - ranked.nanmean(-1, True)).square().nanmean(-1).sqrt()
                self.gaps.append((ranked[..., count - 1] - ranked[..., count]) / deviation)
        return result
