"""The command line on each way of running without a GPU, and the roundings that a GPU may use."""

import copy
from dataclasses import dataclass, field

import torch
import transformers
from gguf import GGMLQuantizationType as Type

from tests.helpers import reference
from tests.helpers.cli import Lathe
from tests.models.oracle import assert_as_close, round_activations

PROMPT, TOKENS = 67, 72  # Both phases pass the first page of the cache, and fill no tile.
FLOATS = (Type.F32, Type.F16, Type.BF16)


@dataclass(frozen=True)
class Gpu(Lathe):
    """Runs lathe where this is the only GPU. `options` name it, and forbid any fallback."""

    device: str = "cpu"
    matrix: bool = False
    env: dict = field(default_factory=dict)

    def __call__(self, *args, env=None, **kwargs):
        return super().__call__(*args, env=self.env | (env or {}), **kwargs)

    @property
    def options(self):
        return "--device", self.device, "--strict"

    def rows(self, model, tokens, *options, prompt=PROMPT, **kwargs):
        flags = "--prompt-tokens", prompt, *self.options, *options
        return self.logits(model, tokens, *flags, **kwargs)

    def check(self, subject, *options, prompt=PROMPT, count=TOKENS, rounding=None):
        """Holds each phase to the roundings that it is permitted, and returns the logits."""
        tokens = subject.tokens(count)
        actual = self.rows(subject.path, tokens, *options, prompt=prompt)
        rounding = rounding or Rounding(self.matrix, self.matrix and "tiled" not in options)
        rounding.check(subject, tokens, actual, prompt)
        return actual


@dataclass(frozen=True)
class Rounding:
    """Decode rounds activations to int8 for quantized weights, and so does prefill by default."""

    matrix: bool = False  # Prefill rounds activations and weights to f16 instead,
    matrix_attention: bool = False  # and queries and probabilities.
    f32_prefill: bool = False
    cpu: bool = False  # The CPU has a share, in which BF16 weights round the activations.
    f32_cache: bool = False
    plain: bool = False  # -O0

    def check(self, subject, tokens, actual, prompt):
        exact = reference.logits(subject.model, tokens)
        simulated = exact if self.plain else reference.logits(self._model(subject, prompt), tokens)
        for phase in slice(prompt), slice(prompt, None):
            assert_as_close(actual[phase], exact[phase], simulated[phase])

    def _model(self, subject, prompt):
        model = copy.deepcopy(subject.model)
        embedding = subject.types.get("model.embed_tokens.weight", Type.F32)  # For a tied head.
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear):
                kind = subject.types.get(f"{name}.weight", embedding)
                module.forward = lambda x, m=module, kind=kind: self._linear(m, x, kind, prompt)
        transformers.AttentionInterface.register(
            "rounded", lambda *args, **kwargs: self._attention(prompt, *args, **kwargs)
        )
        model.config._attn_implementation = "rounded"
        return model

    def _linear(self, module, x, kind, prompt):
        def product(x, weight=module.weight):
            return torch.nn.functional.linear(x, weight, module.bias)

        y = product(x if kind in FLOATS and not self.cpu else round_activations(x, kind))
        if self.f32_prefill:
            y[:, :prompt] = product(x[:, :prompt])
        elif self.matrix:
            y[:, :prompt] = product(_scaled_half(x[:, :prompt]), module.weight.half().float())
        return y

    def _attention(self, prompt, module, q, k, v, _mask, scaling, sliding_window=None, **_):
        def round_prompt(x):
            if self.matrix_attention:
                x[:, :, :prompt] = x[:, :, :prompt].half().float()
            return x

        if not self.f32_cache:
            k, v = k.half().float(), v.half().float()
        k, v = (x.repeat_interleave(module.num_key_value_groups, 1) for x in (k, v))
        age = torch.arange(q.shape[2])[:, None] - torch.arange(q.shape[2])
        hidden = (age < 0) | (age >= (sliding_window or q.shape[2]))
        scores = (round_prompt(q) @ k.mT * scaling).masked_fill(hidden, -torch.inf)
        return (round_prompt(scores.softmax(-1)) @ v).transpose(1, 2), None


def _scaled_half(x):
    """Rounds to f16 under a power of two for each row, so that nothing overflows."""
    scale = 2.0 ** x.abs().amax(-1, keepdim=True).clamp(min=1e-30).log2().ceil()
    return (x / scale).half().float() * scale


def decided(result, what):
    """The choices and reasons of a command's decisions about something, as one text."""
    return "\n".join(
        f"{d['choice']}: {d['why']}" for d in result["decisions"] if d["what"].startswith(what)
    )


def notices(process):
    """The lines on stderr, but for that which says that compiling has begun."""
    return [line for line in process.stderr.splitlines() if line != "lathe: compiling"]
