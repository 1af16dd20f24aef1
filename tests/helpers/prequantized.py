"""Writes pre-quantized safetensors: MLX's by MLX, and the others from their definitions."""

import json
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors
from tests.models.oracle import Subject

# Each scheme has `config`, for config.json, and `pack`, which turns a matrix into the module's
# tensors and the weights that they stand for. Its activations are rounded as for `rounding`.


@dataclass(frozen=True)
class Mlx:
    bits: int = 4
    group: int = 64
    dtype: torch.dtype = torch.half
    rounding = Type.Q8_0

    @property
    def config(self):
        return {"quantization": {"bits": self.bits, "group_size": self.group, "mode": "affine"}}

    def pack(self, matrix):
        if self.bits in (1, 7):  # MLX refuses these.
            groups = matrix.unflatten(1, (-1, self.group))
            biases = groups.amin(2).to(self.dtype)
            scales = ((groups.amax(2) - biases) / (2**self.bits - 1)).to(self.dtype)
            step, start = scales[..., None].float(), biases[..., None].float()
            codes = ((groups - start) / step).round().clamp(0, 2**self.bits - 1)
            words, decoded = _words(codes.flatten(1), self.bits), (codes * step + start).flatten(1)
        else:
            settings = {"group_size": self.group, "bits": self.bits}
            dtype = getattr(mx, str(self.dtype).removeprefix("torch."))
            words, *floats = mx.quantize(mx.array(matrix.numpy()).astype(dtype), **settings)
            parts = [words, *(x.astype(mx.float32) for x in floats)]
            parts.append(mx.dequantize(*parts, **settings))
            words, scales, biases, decoded = (torch.tensor(np.array(x)) for x in parts)
        floats = {"scales": scales.to(self.dtype), "biases": biases.to(self.dtype)}
        return {"weight": words.view(torch.uint32)} | floats, decoded


@dataclass(frozen=True)
class Gptq:
    bits: int = 4
    group: int = 128
    dtype: torch.dtype = torch.half
    v2: bool = False
    desc_act: bool = False
    rounding = Type.Q8_0

    @property
    def config(self):
        settings = {"bits": self.bits, "group_size": self.group, "desc_act": self.desc_act}
        if self.v2:
            settings["checkpoint_format"] = "gptq_v2"
        return {"quantization_config": {"quant_method": "gptq", "sym": False} | settings}

    def pack(self, matrix):
        width = matrix.shape[1]
        index = torch.arange(width) // (width if self.group == -1 else self.group)
        if self.desc_act:
            index = index[torch.randperm(width, generator=torch.Generator().manual_seed(width))]
        less = 0 if self.v2 else 1
        codes, zeros, scales, decoded = _zero_points(matrix, index, self.bits, self.dtype, less)
        tensors = {"qweight": _words(codes, self.bits).T, "scales": scales.T, "g_idx": index.int()}
        return tensors | {"qzeros": _words(zeros.T - less, self.bits)}, decoded


@dataclass(frozen=True)
class Awq:
    group: int = 128
    dtype: torch.dtype = torch.half
    rounding = Type.Q8_0

    @property
    def config(self):
        settings = {"bits": 4, "group_size": self.group, "zero_point": True, "version": "GEMM"}
        return {"quantization_config": {"quant_method": "awq"} | settings}

    def pack(self, matrix):
        def words(x):
            return _words(x.T.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

        index = torch.arange(matrix.shape[1]) // self.group
        codes, zeros, scales, decoded = _zero_points(matrix, index, 4, self.dtype, 0)
        return {"qweight": words(codes), "qzeros": words(zeros), "scales": scales.T}, decoded


@dataclass(frozen=True)
class Fp8:
    block: tuple[int, int] | None = (128, 128)
    dtype: torch.dtype = torch.float32
    per_row: bool = False
    rounding = Type.BF16

    @property
    def config(self):
        settings = {"activation_scheme": "static", "fmt": "e4m3", "weight_block_size": self.block}
        return {"quantization_config": {"quant_method": "fp8"} | settings}

    def pack(self, matrix):
        rows, width = matrix.shape
        block = self.block or (1 if self.per_row else rows, width)
        largest = torch.max_pool2d(matrix.abs()[None], block, ceil_mode=True)[0]
        scales = (largest / 448).to(self.dtype)
        spread = scales.float().repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
        spread = spread[:rows, :width]
        codes = (matrix / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        tensors = {"weight": codes, "input_scale": torch.tensor(0.5)}
        if self.block:
            tensors["weight_scale_inv"] = scales
        else:
            tensors["weight_scale"] = scales if self.per_row else scales.squeeze()
        return tensors, codes.float() * spread


def _words(codes, bits):
    """Each row as one little-endian stream of bits, cut into int32."""
    stream = np.unpackbits(codes.to(torch.uint8).numpy()[..., None], 2, bits, bitorder="little")
    packed = np.packbits(stream.reshape(len(codes), -1), 1, bitorder="little")
    return torch.tensor(np.ascontiguousarray(packed).view(np.int32))


def _zero_points(matrix, index, bits, dtype, least_zero):
    """Rounds to scale * (code - zero). Column i is in group index[i]."""
    groups = [matrix[:, index == group] for group in index.unique()]
    low = torch.stack([x.amin(1) for x in groups], 1)
    high = torch.stack([x.amax(1) for x in groups], 1)
    scales = ((high - low) / (2**bits - 1)).to(dtype)
    zeros = (-low / scales).round().clamp(least_zero, 2**bits - 1)
    step, zero = scales.float()[:, index], zeros[:, index]
    codes = ((matrix / step).round() + zero).clamp(0, 2**bits - 1)
    return codes, zeros, scales, step * (codes - zero)


def edit_config(folder, changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def quantize(folder, schemes):
    """Quantizes a checkpoint in place. `schemes` goes by the last word of a module's name.

    The first scheme gives the model's settings. For MLX, those that differ get their own.
    """
    model = reference.load_model(folder)
    first = next(iter(schemes.values()))
    config, types = first.config, {}
    with edited_tensors(folder) as tensors:
        for name in list(tensors):
            module = name.removesuffix(".weight")
            if (scheme := schemes.get(module.split(".")[-1])) is None:
                continue
            parts, model.get_parameter(name).data = scheme.pack(tensors.pop(name))
            tensors |= {f"{module}.{part}": x.contiguous() for part, x in parts.items()}
            types[name] = scheme.rounding
            if isinstance(scheme, Mlx) and scheme != first:
                config["quantization"][module] = scheme.config["quantization"]
    edit_config(folder, config)
    return Subject(folder, model, types)


LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
MIXED_MLX = {
    "q_proj": Mlx(4, 64),
    "k_proj": Mlx(8, 32, torch.bfloat16),
    "v_proj": Mlx(7, 128),
    "o_proj": Mlx(3, 32, torch.float32),
    "gate_proj": Mlx(1, 128),
    "up_proj": Mlx(2, 64),
    "down_proj": Mlx(5, 32, torch.bfloat16),
    "embed_tokens": Mlx(6, 64),
}
