"""The keyword options, which docs/python.md describes. None is the same as leaving one out."""

import ctypes
import difflib
import numbers
import os
import reprlib
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, TypedDict, get_args, get_origin

import numpy as np

from ._calls import c_path, c_string

StrPath = str | os.PathLike[str]


class _CodeOptions(TypedDict, total=False):
    device: str | None
    prefill_device: str | None
    device_memory: int | str | None
    threads: int | None
    context: int | None
    strict: bool | None
    optimize: bool | None
    emulate: bool | None
    kv: str | None
    quantize: str | None
    calibrate: StrPath | None
    calibration_tokens: int | None
    prefill_mode: str | None
    attention: str | None
    head: str | None
    cpu_experts: bool | None
    disable_pass: str | Sequence[str] | None
    ir: str | None


class LoadOptions(_CodeOptions, total=False):
    """The keywords of `load`."""

    cpu: str | None
    chunk: int | None
    memory: int | str | None
    precision: str | None
    max_kl: float | None
    int6_report: StrPath | None
    min_tops: float | None
    expert_slots: int | None
    expert_policy: str | None
    read_advice: str | None
    pilot: str | None
    pilot_k: int | None
    pilot_max_rows: int | None
    draft: str | None
    draft_tokens: int | None


class CompileOptions(_CodeOptions, total=False):
    """The keywords of `compile`."""

    target: str | Sequence[str] | None
    precision: str | Sequence[str] | None
    draft: str | None


class IrOptions(_CodeOptions, total=False):
    """The keywords of `ir`."""

    target: str | None


class GenerateOptions(TypedDict, total=False):
    """The keywords of `Model.generate` and `Model.stream`. Sampling defaults are the model's."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None


class PromptOptions(TypedDict, total=False):
    chat_template: str | None
    thinking: bool | None
    reasoning_effort: str | None


class ChatOptions(GenerateOptions, PromptOptions, total=False):
    """The keywords of `Model.chat` and `Model.stream_chat`."""


def check_names(options: Mapping[str, object], kind: type) -> None:
    known = kind.__annotations__
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, n=1)
        remedy = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(known)}"
        raise TypeError(f"unexpected keyword argument {name!r}; {remedy}")


def encode(options: Mapping[str, object], kind: type) -> "ctypes.Array[ctypes.c_char_p]":
    """Those of the options that `kind` has, as the C API takes them."""
    entries = []
    for name, annotation in kind.__annotations__.items():
        value = options.get(name)
        if not _fits(value, annotation):
            expected = str(annotation).replace("collections.abc.", "")
            raise TypeError(f"{name} is {reprlib.repr(value)}, but must be {expected}")
        convert = c_path if name in _NAMING_FILES else c_string
        entries += [convert(f"{name}={text}") for text in _spell(value)]
    return (ctypes.c_char_p * (len(entries) + 1))(*entries)


_NAMING_FILES = "calibrate", "draft", "int6_report"
_ALSO_NUMPY: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, bool: bool | np.bool_}


def _fits(value: Any, annotation: Any) -> bool:
    """All values reach the library as text, where it could no longer tell 1 from "1" or ["1"]."""
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if origin is UnionType:
        return any(_fits(value, part) for part in parts)
    if not isinstance(value, _ALSO_NUMPY.get(origin, origin)):
        return False
    if origin is Sequence:
        return all(_fits(item, parts[0]) for item in value)
    if origin is Mapping:
        return all(_fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items())
    return True


def _spell(value: object) -> Sequence[object]:
    match value:
        case None:
            return []
        case Mapping():
            return [f"{key}:{item}" for key, item in value.items()]
        case os.PathLike():
            return [os.fsdecode(value)]
        case [*items]:
            return items
    return [value]
