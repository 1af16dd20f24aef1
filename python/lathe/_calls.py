"""Calling the library: who owns what, errors as exceptions, and Ctrl-C."""

import ctypes
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import NoReturn, TypeVar

from . import _library
from ._errors import Error, InputError
from ._library import TextStruct, library

_T = TypeVar("_T")
_log = logging.getLogger("lathe")


class Handle(ctypes.c_void_p):
    """Frees its object with the last reference to it, so never while a call is using it."""

    def __init__(self, kind: str) -> None:
        # Kept here, since the module's names may be gone at exit.
        self._free, self._getpid = getattr(library, f"lathe_{kind}_free"), os.getpid
        self._process = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether it came through a fork, which leaves its threads behind."""
        return self._process != self._getpid()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a model cannot be copied or pickled; load it where it is used")

    def __del__(self) -> None:
        if not self.inherited:
            self._free(self)


def call(name: str, *arguments: object) -> None:
    if any(isinstance(argument, Handle) and argument.inherited for argument in arguments):
        raise Error("a model does not survive os.fork; load it in the process that uses it")
    if error := getattr(library, f"lathe_{name}")(*arguments):
        code, message = library.lathe_error_code(error), library.lathe_error_message(error)
        library.lathe_error_free(error)
        bad_input = code in (_library.INVALID_ARGUMENT, _library.OUT_OF_RANGE)
        raise (InputError if bad_input else Error)(os.fsdecode(message))


def make(kind: str, name: str, *arguments: object) -> Handle:
    """Calls a function whose last parameter receives an object of that kind."""
    handle = Handle(kind)
    call(name, *arguments, ctypes.byref(handle))
    return handle


def make_text(name: str, *arguments: object) -> tuple[str, list[int]]:
    handle = make("text", name, *arguments)
    struct = ctypes.cast(handle.value or 0, ctypes.POINTER(TextStruct)).contents
    return text_of(struct), struct.tokens[: struct.token_count]


def text_of(struct: TextStruct, start: int = 0) -> str:
    return ctypes.string_at(struct.text + start, struct.size - start).decode(errors="replace")


def c_path(name: str | os.PathLike[str]) -> bytes:
    """A file's name is in the locale's encoding, where text is always UTF-8."""
    return c_string(name, sys.getfilesystemencoding())


def c_string(text: str | os.PathLike[str], encoding: str = "utf-8") -> bytes:
    encoded = os.fsencode(text) if isinstance(text, os.PathLike) else _encode(text, encoding)
    if b"\0" in encoded:
        raise InputError(f"{text!r} has a zero byte, which only a prompt or a message may have")
    return encoded


def _encode(text: str, encoding: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a str or a path, and got {type(text).__name__}")
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise InputError(f"{text!r} is not valid Unicode: {error.reason}") from None


class _Progress:
    """Logs a download at each quarter, as the command line does."""

    last: tuple[bytes, int] | None = None

    def __call__(self, _user: object, file: bytes, done: int, total: int) -> None:
        percent = 4 * done // max(total, 1) * 25
        if self.last != (file, percent):
            self.last = file, percent
            _log.warning("lathe: downloading %s: %d%%", os.fsdecode(file), percent)


_on_notice = _library.NoticeCallback(lambda _, line: _log.warning("lathe: %s", os.fsdecode(line)))


class Control(Handle):
    def __init__(self) -> None:
        super().__init__("control")
        self._on_download = _library.DownloadCallback(_Progress())
        call("control_new", _on_notice, self._on_download, None, ctypes.byref(self))


def interruptibly(work: Callable[[Control], _T]) -> _T:
    """Does long work so that Ctrl-C, or any other exception from a signal, is raised at once.

    Python handles signals on the main thread, and only outside foreign calls. So that thread waits
    while another works. An interrupted worker stops at the library's next check, and as it is no
    daemon, the interpreter does not exit under it.
    """
    control = Control()
    if threading.current_thread() is not threading.main_thread():
        return work(control)
    outcomes: queue.SimpleQueue[tuple[_T] | BaseException] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcomes.put((work(control),))
        except BaseException as error:
            outcomes.put(error)

    try:
        threading.Thread(target=run, name="lathe").start()
        outcome = _wait(outcomes)
    except BaseException:
        library.lathe_control_cancel(control)
        raise
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]


def _wait(outcomes: queue.SimpleQueue[_T]) -> _T:
    while True:
        try:
            # A signal that another thread receives would not end the wait.
            return outcomes.get(timeout=0.05)
        except queue.Empty:
            continue
