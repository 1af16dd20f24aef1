"""A loaded model."""

from __future__ import annotations

import ctypes
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from ._calls import Handle, call, interruptibly, make, make_text
from ._errors import InputError
from ._library import InfoStruct, library
from ._options import ChatOptions, GenerateOptions, PromptOptions, check_names, encode
from ._reply import Generation, Reply, Stream
from ._typing import Unpack

Tokens = Sequence[int] | npt.NDArray[np.integer[Any]]
Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Info:
    """A model as it was when it had loaded."""

    vocabulary: int
    context: int
    has_tokenizer: bool
    has_chat_template: bool
    device: str
    prefill_device: str
    compile_seconds: float
    load_seconds: float


class Cache:
    """Keeps what a model has computed for one text, so that a longer one starts from there."""

    def __init__(self, model: Model, /) -> None:
        if not isinstance(model, Model):
            raise TypeError("a Cache needs a model from lathe.load")
        self._handle = make("cache", "cache_new", model._handle)


class Model:
    """Comes from `lathe.load`. Any number of threads may use it, and they take turns.

    Replies use the model's own cache, unless `cache` is another.
    """

    def __init__(self, handle: Handle, /) -> None:
        if not isinstance(handle, Handle):
            raise TypeError("a Model comes from lathe.load")
        self._handle = handle
        self._cache = Cache(self)
        pointer = ctypes.POINTER(InfoStruct)()
        call("model_info", handle, ctypes.byref(pointer))
        info = pointer.contents
        self.info = Info(
            vocabulary=info.vocabulary,
            context=info.context,
            has_tokenizer=bool(info.has_tokenizer),
            has_chat_template=bool(info.has_chat_template),
            device=info.device.decode(),
            prefill_device=info.prefill_device.decode(),
            compile_seconds=info.compile_seconds,
            load_seconds=info.load_seconds,
        )

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives back its memory and threads. Calls under way, and later ones, raise `Error`."""
        if not self._handle.inherited:
            library.lathe_model_close(self._handle)

    def tokenize(self, text: str, /) -> list[int]:
        """Adds the BOS that the model asks for. The text may spell control tokens."""
        if not isinstance(text, str):
            raise TypeError(f"the text is a {type(text).__name__}; give a str")
        data = _utf8(text)
        return make_text("tokenize", self._handle, data, len(data))[1]

    def detokenize(self, tokens: Tokens, /) -> str:
        """Control tokens give no text."""
        ids = _token_array(tokens)
        return make_text("detokenize", self._handle, ids.ctypes, len(ids))[0]

    def generate(
        self,
        prompt: str | Tokens,
        /,
        *,
        cache: Cache | None = None,
        **options: Unpack[GenerateOptions],
    ) -> Reply:
        """Continues a text or its tokens, with no chat template."""
        check_names(options, GenerateOptions)
        return interruptibly(self._begin(lambda: self._ids(prompt), cache, options).finish)

    def stream(
        self,
        prompt: str | Tokens,
        /,
        *,
        cache: Cache | None = None,
        **options: Unpack[GenerateOptions],
    ) -> Stream:
        """`generate`, piece by piece."""
        check_names(options, GenerateOptions)
        return Stream(self._begin(lambda: self._ids(prompt), cache, options))

    def chat(
        self, messages: Messages, /, *, cache: Cache | None = None, **options: Unpack[ChatOptions]
    ) -> Reply:
        """The assistant's next turn, after messages such as {"role": "user", "content": "Hi"}."""
        return interruptibly(self._begin_chat(messages, cache, options).finish)

    def stream_chat(
        self, messages: Messages, /, *, cache: Cache | None = None, **options: Unpack[ChatOptions]
    ) -> Stream:
        """`chat`, piece by piece."""
        return Stream(self._begin_chat(messages, cache, options))

    def logits(
        self, prompt: str | Tokens, /, *, last: int | None = None, cache: Cache | None = None
    ) -> npt.NDArray[np.float32]:
        """A row for each token, or for the `last` so many, which scores the token after it.

        It uses no cache unless it is given one.
        """
        ids = self._ids(prompt)
        rows = len(ids) if last is None else operator.index(last)
        if not 0 <= rows <= len(ids):
            raise InputError(f"last is {last}, but must be from 0 to the {len(ids)} tokens")
        # A text that is too long is refused below, and must not run out of memory first.
        result = np.empty((min(rows, self.info.context), self.info.vocabulary), np.float32)
        request = self._handle, _handle_of(cache), ids.ctypes, len(ids), len(result)
        interruptibly(lambda control: call("logits", *request, control, result.ctypes, result.size))
        return result

    def _ids(self, prompt: str | Tokens) -> npt.NDArray[np.int32]:
        return _token_array(self.tokenize(prompt) if isinstance(prompt, str) else prompt)

    def _begin_chat(
        self, messages: Messages, cache: Cache | None, options: Mapping[str, object]
    ) -> Generation:
        check_names(options, ChatOptions)
        if isinstance(messages, str | Mapping):
            raise TypeError('give a list of messages, such as [{"role": "user", "content": "Hi"}]')
        request = _utf8(json.dumps({"messages": list(messages)}, ensure_ascii=False, default=_dict))
        arguments = self._handle, request, len(request), encode(options, PromptOptions)
        return self._begin(
            lambda: _token_array(make_text("chat_prompt", *arguments)[1]), cache, options
        )

    def _begin(
        self,
        prompt: Callable[[], npt.NDArray[np.int32]],
        cache: Cache | None,
        options: Mapping[str, object],
    ) -> Generation:
        handles = self._handle, _handle_of(self._cache if cache is None else cache)
        settings = encode(options, GenerateOptions)

        def begin(_: object) -> Generation:
            ids = prompt()
            handle = make("generation", "generation_new", *handles, ids.ctypes, len(ids), settings)
            return Generation(self._handle, handle, len(ids))

        return interruptibly(begin)


def _handle_of(cache: Cache | None) -> Handle | None:
    if not isinstance(cache, Cache | None):
        raise TypeError(f"cache is {cache!r}; give a lathe.Cache")
    return cache._handle if cache else None


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode: {error}") from None


def _dict(value: object) -> dict[object, object]:
    if not isinstance(value, Mapping):
        raise TypeError(f"a message has a {type(value).__name__}, which is not JSON")
    return dict(value)


def _token_array(tokens: Tokens) -> npt.NDArray[np.int32]:
    given = np.asarray(tokens)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise TypeError(f"tokens are {given.dtype} in shape {given.shape}; give a list of integers")
    ids = given.astype(np.int32)
    if (changed := given[ids != given]).size:
        raise InputError(f"token id {changed[0]} is outside the model's vocabulary")
    return ids
