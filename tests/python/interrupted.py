"""interrupted.py WORK MODEL: starts long work, and sends itself SIGINT in the middle of it."""

import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

import lathe
import numpy as np

CONTEXT = 1 << 21
ENDLESS = {"temperature": 1, "ignore_eos": True}

work, name = sys.argv[1:]
caught = threading.Event()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def interrupt_when(condition):
    def watch():
        wait_until(condition)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch).start()


def has_computed():
    """A condition that holds after far more CPU time than it takes to reach the library."""
    start = time.process_time()
    return lambda: time.process_time() > start + 0.4


def interrupt_at_notice(_record):
    """Holds the compiler at its start, so that it cannot finish first."""
    os.kill(os.getpid(), signal.SIGINT)
    caught.wait()


def expect_interrupt(call):
    try:
        call()
    except KeyboardInterrupt:
        print("interrupted")
    caught.set()
    # The work itself must end too.
    wait_until(lambda: threading.active_count() == 1)


if work in ("load", "compile"):
    logging.getLogger("lathe").addFilter(interrupt_at_notice)
    expect_interrupt(
        lambda: lathe.load(name) if work == "load" else lathe.compile(name, output="out.lathe")
    )
elif work == "download":
    interrupt_when(Path("stalled").exists)
    expect_interrupt(lambda: lathe.load(name))
else:
    model = lathe.load(name, context=CONTEXT, threads=1)
    prompt = np.ones(CONTEXT - 1, np.int32)
    calls = {
        "prefill": lambda: model.generate(prompt),
        "decode": lambda: model.generate([1], **ENDLESS),
        "logits": lambda: model.logits(prompt, last=1),
        "stream_prefill": lambda: next(model.stream(prompt)),
        "stream_decode": lambda: list(model.stream([1], **ENDLESS)),
    }
    if work == "daemon":
        threading.Thread(target=calls["decode"], daemon=True).start()
        wait_until(has_computed())
        sys.exit()
    interrupt_when(has_computed())
    if work == "uncaught":
        calls["prefill"]()
    expect_interrupt(calls[work])
    print(model.generate(prompt[:300], temperature=0, max_tokens=8).tokens)
