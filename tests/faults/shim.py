"""Gives shim.c its orders: which calls go wrong, and how."""

import ctypes
import enum
import errno
import mmap
import signal
import sys


class Kind(enum.IntEnum):
    DISK = 1  # The calls that create, write, sync or name a file.
    NEW = 2
    MALLOC = 3  # With those of NEW.
    MAPPING = 4
    THREAD = 5


class _Orders(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for name in ["calls", "kind", "first", "end", "error", "signal", "least_bytes"]
        + ["plain_disk", "shared_disk"]
    ]


KILL = {"signal": signal.SIGKILL}
PAUSE = {"signal": signal.SIGSTOP}
FULL = {"error": errno.ENOSPC, "lasting": True}
READ_ONLY = {"error": errno.EROFS, "lasting": True}
NO_MEMORY = {"error": errno.ENOMEM}
NO_THREADS = {"error": errno.EAGAIN, "lasting": True}


class Shim:
    """A program that has `env` obeys the latest orders, also while it runs."""

    def __init__(self, library, file):
        file.write_bytes(bytes(_Orders()))
        with file.open("r+b") as opened:
            self.orders = _Orders.from_buffer(mmap.mmap(opened.fileno(), 0))
        self.env = {"LD_PRELOAD": str(library), "FAULT_ORDERS": str(file)}

    def count(self, kind, run):
        """How many such calls `run` makes when none goes wrong."""
        self.strike(kind, sys.maxsize - 1)
        run()
        assert self.orders.calls > 0
        return self.orders.calls

    def strike(self, kind, call, *, error=0, signal=0, lasting=False):
        """Counts from 0 again. With `lasting`, all the calls from that one on go wrong."""
        self.spare()
        orders = self.orders
        orders.calls, orders.first, orders.end = 0, call, sys.maxsize if lasting else call + 1
        orders.error, orders.signal = error, signal
        orders.kind = kind

    def spare(self):
        self.orders.kind = 0
