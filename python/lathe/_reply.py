"""Replies, whole and in pieces."""

from __future__ import annotations

import ctypes
from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

from ._calls import Control, Handle, call, interruptibly, text_of
from ._errors import Error
from ._library import FINISH_NONE, FINISH_STOP, ReplyStruct


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a model wrote. `text` lacks the end token or stop string, and `tokens` has it."""

    text: str
    tokens: list[int]
    finish_reason: Literal["stop", "length"]
    seed: int
    prompt_tokens: int
    computed_tokens: int  # Those of the prompt that the cache did not hold.
    prefill_seconds: float
    decode_seconds: float


@dataclass(frozen=True)
class Generation:
    model: Handle  # Held, since freeing it would close the model under a stream.
    handle: Handle
    prompt_tokens: int

    def finish(self, control: Control) -> Reply:
        return self._reply(self._advance("generation_finish", control))

    def pieces(self) -> Generator[str, None, Reply]:
        struct = interruptibly(lambda control: self._advance("generation_next", control))
        control, given = Control(), 0
        while True:
            if struct.size > given:
                yield text_of(struct, given)
                given = struct.size
            if struct.finish_reason != FINISH_NONE:
                return self._reply(struct)
            # After the prompt, a step is too short to be worth another thread.
            struct = self._advance("generation_next", control)

    def _advance(self, name: str, control: Control) -> ReplyStruct:
        pointer = ctypes.POINTER(ReplyStruct)()
        call(name, self.handle, control, ctypes.byref(pointer))
        return pointer.contents

    def _reply(self, struct: ReplyStruct) -> Reply:
        return Reply(
            text=text_of(struct),
            tokens=struct.tokens[: struct.token_count],
            finish_reason="stop" if struct.finish_reason == FINISH_STOP else "length",
            seed=struct.seed,
            prompt_tokens=self.prompt_tokens,
            computed_tokens=struct.computed_tokens,
            prefill_seconds=struct.prefill_seconds,
            decode_seconds=struct.decode_seconds,
        )


class Stream:
    """The text of a reply in pieces, each computed when it is asked for. It may be abandoned."""

    def __init__(self, generation: Generation) -> None:
        self._pieces = generation.pieces()
        self._reply: Reply | None = None

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> str:
        try:
            return next(self._pieces)
        except StopIteration as end:
            self._reply = self._reply or end.value
            raise StopIteration from None

    def finish(self) -> Reply:
        """Computes what is left, if anything is, and gives the whole reply."""
        for _ in self:
            pass
        if self._reply is None:
            raise Error("the stream was closed or interrupted before its end; start another")
        return self._reply

    def close(self) -> None:
        """Gives up the rest of the reply."""
        self._pieces.close()
