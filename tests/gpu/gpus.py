"""The command line on each way of running without a GPU, and the roundings that a GPU may use."""

import copy
from dataclasses import dataclass, field

import torch
import transformers
from gguf import GGMLQuantizationType as Type
from torch.overrides import TorchFunctionMode
from transformers.masking_utils import eager_mask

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
        assert_phases_as_close(actual, exact, self.logits(subject, tokens, prompt), prompt)

    def logits(self, subject, tokens, prompt):
        """The reference's, with these roundings."""
        if self.plain:
            return reference.logits(subject.model, tokens)
        transformers.AttentionMaskInterface.register("rounded", eager_mask)
        transformers.AttentionInterface.register(
            "rounded", lambda *args, **kwargs: self._attention(prompt, *args, **kwargs)
        )
        model = copy.deepcopy(subject.model)
        model.config._attn_implementation = "rounded"
        with _Products(model, subject.types, lambda *args: self._product(prompt, *args)):
            return reference.logits(model, tokens)

    def _product(self, prompt, product, x, weight, kind, positions):
        y = product(x if kind in FLOATS and not self.cpu else round_activations(x, kind), weight)
        if self.f32_prefill:
            return product(x, weight).where(positions[:, None] < prompt, y)
        if self.matrix:
            halves = _scaled_half(x), weight.half().float()
            return product(*halves).where(positions[:, None] < prompt, y)
        return y

    def _attention(self, prompt, _module, q, k, v, mask, scaling, s_aux=None, **_):
        def round_prompt(x):
            if self.matrix_attention:
                x[:, :, :prompt] = x[:, :, :prompt].half().float()
            return x

        if not self.f32_cache:
            k, v = k.half().float(), v.half().float()
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = round_prompt(q) @ k.mT * scaling + mask
        shares = scores.softmax(-1)
        if s_aux is not None:  # A sink takes a share, and has no value.
            shares *= (scores.logsumexp(-1, True) - s_aux[:, None, None]).sigmoid()
        return (round_prompt(shares) @ v).transpose(1, 2), None


def assert_phases_as_close(actual, exact, simulated, prompt):
    for phase in slice(prompt), slice(prompt, None):
        assert_as_close(actual[phase], exact[phase], simulated[phase])


class _Products(TorchFunctionMode):
    """Hands every product with a weight to `replacement`, with its type and its rows' positions."""

    PLACES = {  # Of the rows and the weight among the arguments.
        torch.nn.functional.linear: (0, 1),
        torch.Tensor.matmul: (0, 1),
        torch.addmm: (1, 2),
    }

    def __init__(self, model, types, replacement):
        super().__init__()
        self.types = {id(p): types.get(name, Type.F32) for name, p in model.named_parameters()}
        self.replacement = replacement
        self.routed = None

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        if function is torch.where and len(args) == 1:  # An expert finds its slots and its rows.
            _, self.routed = found = function(*args)
            return found
        if function in self.PLACES:
            at, after = self.PLACES[function]
            x, weight = args[at], args[after]
            stack = weight._base  # That of an expert's matrix.
            if (kind := self.types.get(id(weight if stack is None else stack))) is not None:

                def product(*operands):
                    return function(*args[:at], *operands, *args[after + 1 :])

                positions = torch.arange(x.shape[-2]) if stack is None else self.routed
                return self.replacement(product, x, weight, kind, positions)
        return function(*args, **(kwargs or {}))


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
